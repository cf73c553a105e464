"""Using the team server's web app as a person does."""

from playwright.sync_api import expect

from hive_testing.server import PASSWORD

SCRIPT = "<script>alert(1)</script><img src=x onerror=alert(1)>"


def press(scope, label):
    scope.get_by_role("button", name=label, exact=True).click()


def type_in(scope, values):
    for label, value in values.items():
        scope.get_by_label(label, exact=True).fill(value)


def log_in(page, name, password=PASSWORD):
    type_in(page, {"User name": name, "Password": password})
    press(page, "Log in")
    expect(page.get_by_role("link", name=f"My account: {name}")).to_be_visible()


def visit(page, route):
    """Go to a route, which must differ from the current one."""
    old = page.wait_for_selector("main")
    page.goto(f"{page.url.partition('#')[0]}#/{route}")
    old.wait_for_element_state("hidden")


def dialog(page, title):
    return page.get_by_role("dialog", name=title, exact=True)


def row(page, text):
    return page.get_by_role("row").filter(has_text=text)


def invite(admin, name):
    """Invite a user from the admin page, and return the link."""
    admin.get_by_role("link", name="Admin").click()
    press(admin, "Invite someone")
    type_in(admin, {"User name": name})
    press(admin, "Make the link")
    shown = dialog(admin, f"Send this link to {name}")
    link = shown.locator("code").inner_text()
    press(shown, "Close")
    expect(row(admin, "invited").filter(has_text=name)).to_be_visible()
    return link


def ignore_http_errors(browser, page, *statuses):
    """Drop the console errors that Chromium logs for these statuses, even if they are handled."""
    page.evaluate("() => new Promise(requestAnimationFrame)")
    refusals = tuple(f"Failed to load resource: {_console_text(status)}" for status in statuses)
    browser.errors[:] = [error for error in browser.errors if not error.startswith(refusals)]


def _console_text(status):
    return f"the server responded with a status of {status}" if status else "net::ERR_"


class Grid:
    """The calendar grid. A position in it is a GPU's name and the hours since its period began."""

    def __init__(self, page, hours=24):
        self.page, self._hours = page, hours
        self.element = page.get_by_role("application", name="GPUs by time")
        self.panel = page.locator(".panel")

    def point(self, gpu, hour):
        node, number = gpu.split("/")
        section = self.page.locator(f"[data-node='{node}']:not([aria-busy=true])")
        expect(section).to_be_visible()
        # In one step, since news from the server replaces the labels.
        return section.evaluate(
            """(section, [number, share]) => {
                const track = section.querySelector(".track").getBoundingClientRect();
                const label = section.querySelector(".labels").children[number];
                const { top, height } = label.getBoundingClientRect();
                return { x: track.left + share * track.width, y: top + height / 2 };
            }""",
            [int(number), hour / self._hours],
        )

    def click(self, gpu, hour):
        self.page.mouse.click(**self.point(gpu, hour))

    def drag(self, start, end):
        mouse = self.page.mouse
        mouse.move(**self.point(*start))
        mouse.down()
        mouse.move(**self.point(*end), steps=3)
        mouse.up()

    def drag_with_a_finger(self, start, end):
        touch = self.page.context.new_cdp_session(self.page)

        def send(kind, *points):
            touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})

        send("touchStart", self.point(*start))
        expect(self.page.locator(".selection")).to_be_visible()
        send("touchMove", self.point(*end))
        send("touchEnd")

    def block(self, booking):
        return self.page.locator(f".block[data-booking='{booking}']")

    def expect_toast(self, text):
        expect(self.page.locator(".toast")).to_contain_text(text)
