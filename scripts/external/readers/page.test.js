// @ts-check
// The report's page in Chromium, with no network.
import assert from 'node:assert/strict';
import { after, test } from 'node:test';
import { pathToFileURL } from 'node:url';
import { chromium } from 'playwright-core';

const browser = await chromium.launch({ executablePath: process.env.CHROMIUM, args: ['--disable-gpu', '--disable-quic'] });
after(() => browser.close());

/**
 * Opens the report of `file`, and checks what holds for every page.
 * @param {string} file
 * @returns {Promise<import('playwright-core').Page>}
 */
async function open(file) {
  const page = await browser.newPage({ offline: true });
  const [url, trouble] = [pathToFileURL(`${file}.html`).href, /** @type {string[]} */ ([])];
  page.on('request', (request) => request.url() === url || trouble.push(request.url()));
  page.on('console', (message) => trouble.push(message.text()));
  await page.goto(url);
  for (const width of [400, 1320]) {
    await page.setViewportSize({ width, height: 900 });
    assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), width, 'it scrolls sideways');
    await page.screenshot({ path: `${file}.${width}.png`, fullPage: true });
  }
  assert.equal(await page.locator('h2').first().innerText(), 'Findings');
  assert.deepEqual(trouble, []);
  return page;
}

test('a recording has every chart, and a pause opens with a click', async () => {
  const page = await open('precise.json');
  for (const name of ['Heap size', 'Pauses', 'Phases', 'Utilisation', 'Ages', 'Survival', 'Region map']) {
    const chart = page.getByRole('img', { name, exact: true });
    assert.ok((await chart.boundingBox()).height > 150, `${name} is too small`);
    assert.ok((await chart.locator('rect, circle, polygon').count()) > 0, `${name} has no marks`);
  }
  const second = page.locator('details').nth(1);
  assert.equal(await second.getByText('In use:').isVisible(), false);
  await second.locator('summary').click();
  assert.ok((await second.getByText('In use:').isVisible()) && (await second.locator('svg').isVisible()));
});

test("a program's name stays text", async () => {
  const page = await open('conservative.json');
  assert.equal(await page.locator('h1').innerText(), 'Collections in <img src=x onerror="document.title=1">');
  assert.equal(await page.locator('img').count(), 0);
});

test('a recording that was cut short says so', async () => {
  assert.match(await (await open('cut.json')).getByRole('note').innerText(), /cut short/);
});

test('a snapshot shows the path to its leak', async () => {
  const page = await open('precise.heapsnapshot');
  assert.ok(await page.getByText(/^\(global roots\) \[0\] → Server .* → Listener \+\d+ → Session$/).isVisible());
});
