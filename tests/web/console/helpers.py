import requests

PASSWORD = "a long password"


def add_user(host, name, **roles):
    host.member(name, **roles)
    host.patch(f"/users/{name}", {"password": PASSWORD})


def sign_in(page, name, password=PASSWORD):
    page.get_by_label("Name").fill(name)
    page.get_by_label("Password").fill(password)
    press(page, "Sign in")


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def confirm(page):
    page.locator('dialog [value="yes"]').click()


class Client:
    """The console without a browser, signed in as whoever `api` is."""

    def __init__(self, host, api=None):
        self.url = host.url
        self.session = requests.Session()
        self.session.trust_env = False
        self.session.get((api or host).post("/console/links")["url"], allow_redirects=False)

    def get(self, path, **params):
        return self.session.get(self.url + path, params=params, allow_redirects=False, timeout=60)

    def post(self, path, data=None, headers=None, **options):
        headers = {"Origin": self.url} if headers is None else headers
        return self.session.post(
            self.url + path, data, headers=headers, allow_redirects=False, timeout=60, **options
        )
