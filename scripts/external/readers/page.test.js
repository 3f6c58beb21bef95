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
  page.on('pageerror', (error) => assert.fail(error));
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

test('a flame graph of 131,072 stacks draws few boxes, and can be zoomed and searched', async () => {
  const page = await open('many.pb.gz');
  const [boxes, status] = [page.locator('#flame-graph button'), page.locator('#flame-status')];
  const named = (/** @type {string} */ name) => boxes.getByText(name, { exact: true });
  assert.equal(await status.innerText(), 'all: 8.0 MiB, 100.0%');
  assert.ok((await boxes.count()) < 2000);
  assert.equal(await boxes.getByText('</script><img').count(), 1);
  assert.equal(await page.locator('img, #flame-graph b').count(), 0);

  // Three clicks on the deepest box lead to a single stack, with its line.
  assert.equal(await boxes.getByText(/^stacks\.c:/).count(), 0);
  for (let click = 0; click < 3; click++) await named('right').last().click();
  assert.match(await status.innerText(), /^right: 32 B/);
  assert.equal(await boxes.getByText(/^stacks\.c:\d+$/).count(), 1);
  await named('all').click();

  await page.getByLabel('Search').fill('MAIN');
  assert.equal(await page.locator('#flame-found').innerText(), 'Matches: 4.0 MiB, 50.0%');
  assert.ok((await page.locator('#flame-graph .match').allInnerTexts()).includes('main'));
  await page.getByLabel('Only stacks that match').check();
  assert.equal(await boxes.getByText('</script><img').count(), 0);
  await page.getByLabel('Width').selectOption('Objects allocated');
  assert.equal(await status.innerText(), 'all: 131,072, 100.0%');
});

test('the difference between two profiles shows both figures', async () => {
  const page = await open('difference');
  assert.match(await page.locator('#findings h3').first().innerText(), /^<\/script><img .* has 16\.0 MiB more alive/);
  const grown = page.locator('#flame-graph button').getByText('</script><img');
  assert.match((await grown.getAttribute('title')) ?? '', /: 0 B → 16\.0 MiB/);
});
