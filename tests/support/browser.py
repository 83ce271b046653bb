"""Steps and checks that apply to any page of the console."""

import os
from pathlib import Path

from tests.support.sidecar import ADMIN_TOKEN

# Returns each badge's text and WCAG contrast ratio. A canvas blends the backgrounds as the page does.
_LIST_CONTRASTS_SCRIPT = """() => {
  const canvas = new OffscreenCanvas(1, 1).getContext("2d");
  const getLuminance = (...colours) => {
    for (const colour of colours) { canvas.fillStyle = colour; canvas.fillRect(0, 0, 1, 1); }
    const [r, g, b] = [...canvas.getImageData(0, 0, 1, 1).data].map((channel) => channel / 255)
      .map((channel) => channel <= 0.04045 ? channel / 12.92 : ((channel + 0.055) / 1.055) ** 2.4);
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  const listBackgrounds = (node) =>
    node ? [...listBackgrounds(node.parentElement), getComputedStyle(node).backgroundColor] : ["white"];
  return [...document.querySelectorAll(".badge")].map((badge) => {
    const ratio = getLuminance(getComputedStyle(badge).color) / getLuminance(...listBackgrounds(badge));
    return [badge.textContent, Math.max(ratio, 1 / ratio)];
  });
}"""


def check_page_rendering(page, screenshot_name):
    """Asserts no horizontal overflow and sufficient badge contrast. Saves screenshots in $SCREENSHOTS, if it is set."""
    page.wait_for_load_state()
    width = page.viewport_size["width"]
    if screenshot_directory := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=Path(screenshot_directory, f"{screenshot_name}-{width}.png"), full_page=True)
    assert page.locator("html").evaluate("root => root.scrollWidth") <= width
    for scheme in ("dark", "light"):
        page.emulate_media(color_scheme=scheme)
        low_contrast_badges = [(text, ratio) for text, ratio in page.evaluate(_LIST_CONTRASTS_SCRIPT) if ratio < 4.5]
        assert not low_contrast_badges, low_contrast_badges
        if screenshot_directory and scheme == "dark":
            page.screenshot(path=Path(screenshot_directory, f"{screenshot_name}-{width}-dark.png"), full_page=True)


def log_in_at(page, url):
    page.goto(url)
    page.get_by_label("Admin token").fill(ADMIN_TOKEN)
    page.get_by_role("button", name="Log in").click()
