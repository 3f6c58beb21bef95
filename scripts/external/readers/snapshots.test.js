// @ts-check
// Planted leaks, as MemLab finds them.
import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { test } from 'node:test';
import core from '@memlab/core';
import memlab from '@memlab/heap-analysis';

/** @typedef {import('@memlab/core').IHeapNode} Node */

core.config.muteConsole = true;

/**
 * @param {string} file
 * @param {RegExp} name
 * @returns {Promise<Node[]>}
 */
async function objectsNamed(file, name) {
  const found = [];
  (await memlab.getFullHeapFromFile(file)).nodes.forEach((node) => void (name.test(node.name) && found.push(node)));
  return found;
}

/**
 * @param {Node} node
 * @returns {string} MemLab's way to it from a group of roots
 */
function pathTo(node) {
  const edge = node.pathEdge;
  return edge?.fromNode.name ? `${pathTo(edge.fromNode)} ${edge.name_or_index} ${node.name}` : node.name;
}

test('sessions are held by the listeners of the server', async () => {
  const sessions = await objectsNamed('precise.heapsnapshot', /^leak::Session$/);
  assert.equal(sessions.length, 1000);
  for (const session of sessions) {
    assert.match(pathTo(session), /^\(global roots\) 0 leak::Server\S* \+\d+ \[.*\] \d+ leak::Listener\S* \+\d+ leak::Session$/);
  }
  const array = sessions[0].dominatorNode.dominatorNode;
  assert.equal(array.retainedSize, 16 + 1000 * (8 + 24 + 16));
  const ours = `keeps ${(array.retainedSize / 1024).toFixed(1)} KiB alive`;
  assert.ok(readFileSync('precise.heapsnapshot.html', 'utf8').includes(ours), ours);
});

test('buffers are held by a static table', async () => {
  const buffers = await objectsNamed('conservative.heapsnapshot', /^pointer-free \(1024 bytes\)$/);
  assert.equal(buffers.length, 10);
  const [table] = await objectsNamed('conservative.heapsnapshot', /^normal \(96 bytes\)$/);
  assert.ok(table.referrers.some((edge) => edge.fromNode.name === '(static data)'));
  assert.deepEqual(table.references.map((edge) => `${edge.name_or_index} ${edge.toNode.id}`).sort(),
    buffers.map((buffer) => `${buffer.referrers.find((edge) => edge.fromNode.id === table.id)?.name_or_index} ${buffer.id}`).sort());
  // A stale word on the stack may hold a buffer too, but not every one.
  assert.ok(buffers.some((buffer) => / normal \(96 bytes\) \+\d+ pointer-free/.test(pathTo(buffer))));
});
