"""`qherd open`."""

import html
import os
import sys
import webbrowser

import click

from qherd.client import Client
from qherd.home import Home


@click.command("open")
@click.option("--print", "only_print", is_flag=True, help="Only print the link.")
def open(only_print: bool) -> None:
    """Open the page in a browser, logged in, and print its link."""
    client = Client()
    session = client.open_session()
    # The server may not know the tunnel or name by which it is reached from here.
    base = client.connection.base_url
    link = f"{base}/#token={session.token}" if base else session.url
    print(link, flush=True)
    has_screen = sys.platform == "darwin" or {"DISPLAY", "WAYLAND_DISPLAY", "BROWSER"} & {
        *os.environ
    }
    if has_screen and not only_print:
        # Anyone on this machine can read a browser's arguments, so it is given a private file.
        home = Home()
        home.create()
        page = home.state / "open.html"
        page.touch(0o600)
        page.write_text(f'<meta http-equiv="refresh" content="0;url={html.escape(link)}">')
        webbrowser.open(page.as_uri())
