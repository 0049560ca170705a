"""The command line."""


def main() -> None:
    import argparse
    from pathlib import Path

    from jobyard.app.home import Home
    from jobyard.app.host import Options
    from jobyard.app.logs import start_logging
    from jobyard.app.serving import serve
    import os

    parser = argparse.ArgumentParser()
    parser.add_argument("command")
    parser.add_argument("--home", type=Path)
    parser.add_argument("--port", type=int, default=8642)
    parser.add_argument("--name")
    parser.add_argument("--label", action="append", default=[])
    args = parser.parse_args()
    start_logging(as_json=False)
    options = Options(Home.find(args.home), port=args.port, name=args.name, labels=tuple(args.label), database=os.environ.get("JOBYARD_DATABASE"))
    serve(options, lambda host: print(host.url, flush=True))
