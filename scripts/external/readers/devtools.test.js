// @ts-check
// A snapshot with objects past 4 GiB, in the loader of Chromium's own Memory panel.
import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { test } from 'node:test';
import { chromium } from 'playwright-core';

const WORKER = 'devtools://devtools/bundled/entrypoints/heap_snapshot_worker/heap_snapshot_worker.js';
const GIB = 2 ** 30;

/**
 * Runs in the browser.
 * @param {string} text a snapshot
 * @returns {Promise<Record<string, number>>} the retained size of the last node of each name
 */
async function retainedSizes(text) {
  const { HeapSnapshot, HeapSnapshotLoader } = await import(location.href);
  const [loader, { port1, port2 }] = [new HeapSnapshotLoader.HeapSnapshotLoader(), new MessageChannel()];
  new HeapSnapshot.SecondaryInitManager(port2);
  loader.write(text);
  loader.close();
  const sizes = /** @type {Record<string, number>} */ ({});
  for (const nodes = (await loader.buildSnapshot(port1)).allNodes(); nodes.hasNext(); nodes.next()) {
    sizes[nodes.item().name()] = nodes.item().retainedSize();
  }
  return sizes;
}

test('DevTools gives huge objects and their heap the right retained sizes', async (context) => {
  const browser = await chromium.launch({ executablePath: process.env.CHROMIUM, args: ['--disable-gpu', '--disable-quic'] });
  context.after(() => browser.close());
  const page = await browser.newPage();
  await page.goto(WORKER);
  const sizes = await page.evaluate(retainedSizes, readFileSync('huge.heapsnapshot', 'utf8'));
  assert.deepEqual([sizes['(roots)'], sizes.Type8, sizes.Type24], [13 * GIB + 16, 13 * GIB + 16, 4 * GIB]);
});
