JOB = "from jobyard_sdk import BaseJob\n\nclass Daily(BaseJob):\n    def run(self, ctx): ...\n"


def files_in(root):
    return {
        path.relative_to(root).as_posix(): path.read_bytes() for path in root.rglob("*") if path.is_file()
    }
