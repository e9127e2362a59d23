"""Sign in with the official Python SDK, and approve its held command, all in headless Chromium.

Usage: browser.py ORIGIN PASSWORD CONSOLE_PASSWORD FOLDER
It leaves screenshots of every page in FOLDER.
"""

import asyncio
import re
import shutil
import sys

from mcp import Client
from mcp.client.oauth import BrowserAuth
from playwright.async_api import async_playwright, expect

ORIGIN, PASSWORD, CONSOLE_PASSWORD, FOLDER = sys.argv[1:]
SQL = "UPDATE t /* <img src=x> */ SET n = 7"
QUIET = ["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]


async def photograph(page, name):
    for scheme, width in (("dark", 390), ("light", 1100)):
        await page.emulate_media(color_scheme=scheme)
        await page.set_viewport_size({"width": width, "height": 720})
        await page.screenshot(path=f"{FOLDER}/{name}-{scheme}.png")
        assert await page.evaluate("document.documentElement.scrollWidth") <= width, name


async def press(page, name):
    await page.get_by_role("button", name=name).click()


async def consent(page, url):
    await page.goto(url)
    await expect(page.get_by_role("heading")).to_have_text("Connect <i>An assistant</i>?")
    await page.get_by_label("Password").fill("a guess")
    await press(page, "Allow")
    await expect(page.get_by_role("alert")).to_contain_text("not the password")
    await page.get_by_label("Change data").check()
    await photograph(page, "consent")
    await page.get_by_label("Password").fill(PASSWORD)
    await press(page, "Allow")


async def approve(page):
    await page.goto(f"{ORIGIN}/console")
    await photograph(page, "sign-in")
    await page.get_by_label("Password").fill(CONSOLE_PASSWORD)
    await press(page, "Sign in")
    await expect(page.locator("pre")).to_have_text(SQL)
    await expect(page.locator("article")).to_contain_text("10 rows would change")
    await photograph(page, "approvals")
    await press(page, "Approve")
    await expect(page.locator(".badge")).to_have_text("approved")


async def look_around(page):
    await page.get_by_role("link", name="Calls").click()
    await photograph(page, "calls")
    await page.get_by_label("Outcome").select_option("held")
    await press(page, "Filter")
    await expect(page.locator("tbody tr")).to_have_count(1)
    await page.get_by_role("link", name="Status").click()
    await expect(page.locator("main")).to_contain_text("sqlite")
    await photograph(page, "status")
    await press(page, "Sign out")
    await page.goto(f"{ORIGIN}/console/calls")
    await expect(page).to_have_url(f"{ORIGIN}/console/sign-in")


async def main():
    async with async_playwright() as playwright, asyncio.TaskGroup() as person:
        path = shutil.which("chromium")
        page = await (await playwright.chromium.launch(executable_path=path, args=QUIET)).new_page()
        consents = []

        async def open_url(url):
            consents.append(person.create_task(consent(page, url)))

        auth = BrowserAuth("<i>An assistant</i>", open_url=open_url)
        async with Client(f"{ORIGIN}/mcp", auth=auth) as client:
            await asyncio.gather(*consents)
            await client.call_tool("sql_query", {"sql": "DELETE FROM t"})
            held = await client.call_tool("sql_execute", {"sql": SQL})
            await approve(page)
            command = re.search(r"apv_\w+", held.content[0].text)[0]
            assert not (await client.call_tool("approval_run", {"id": command})).is_error
        async with Client(f"{ORIGIN}/mcp", auth=auth, mode="legacy") as client:
            assert not (await client.call_tool("sql_query", {"sql": "SELECT 1"})).is_error
        await look_around(page)


asyncio.run(asyncio.wait_for(main(), 120))
