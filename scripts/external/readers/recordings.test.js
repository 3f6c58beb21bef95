// @ts-check
// Recordings, as the trace engine of Chrome's DevTools reads them.
import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { test } from 'node:test';
import { polyfillDOMRect } from '@paulirish/trace_engine/analyze-trace.mjs';
import { TraceModel } from '@paulirish/trace_engine';

// The engine is written for a browser.
polyfillDOMRect();

/**
 * @param {string} file
 * @returns {Promise<Map<string, {name: string, ts: number, dur: number}[]>>} the slices of each track
 */
async function tracksOf(file) {
  const model = TraceModel.Model.createWithAllHandlers();
  await model.parse(JSON.parse(readFileSync(file, 'utf8')));
  const [only, ...others] = model.parsedTrace().data.Renderer.processes.values();
  assert.equal(others.length, 0);
  const slices = (/** @type {{entries: any[]}} */ thread) => thread.entries.filter((event) => event.ph === 'X');
  return new Map([...only.threads.values()].map((thread) => [thread.name, slices(thread)]));
}

test('the precise heap has the pauses that the benchmark counted, with phases and workers inside them', async () => {
  const tracks = await tracksOf('precise.json');
  const figures = JSON.parse(readFileSync('precise.figures', 'utf8'));
  const pauses = tracks.get('pauses');
  assert.equal(pauses.length, figures.collections);
  assert.ok(Math.abs(Math.max(...pauses.map((pause) => pause.dur)) / 1000 - figures.max_pause_ms) < 0.002);
  assert.ok(tracks.get('worker 0').length > 0 && tracks.get('phases').length > pauses.length);
  for (const [name, slices] of tracks) {
    for (const { ts, dur } of /^(phases|worker)/.test(name) ? slices : []) {
      const isInside = pauses.some((pause) => pause.ts <= ts && ts + dur <= pause.ts + pause.dur + 0.01);
      assert.ok(isInside, `a slice of ${name} at ${ts} is in no pause`);
    }
  }
});

test('the conservative heap has the two collections that the program asked for', async () => {
  const tracks = await tracksOf('conservative.json');
  assert.deepEqual(tracks.get('pauses').map((pause) => pause.name), ['full', 'full']);
  assert.deepEqual(tracks.get('phases').slice(0, 4).map((phase) => phase.name), ['stop', 'roots', 'mark', 'reclaim']);
});
