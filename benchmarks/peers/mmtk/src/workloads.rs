//! The six workloads of `docs/workloads.md`.

use std::time::{Duration, Instant};

use crate::thread::{Ref, Thread, NULL};

const GOLDEN: u64 = 0x9E37_79B9_7F4A_7C15;
/// A tree of this depth takes 64 KiB, so it is built with no poll.
const UNPOLLED_DEPTH: u32 = 10;

// Node and SplayNode.
const LEFT: usize = 0;
const RIGHT: usize = 1;
const VALUE: usize = 2;
const PAYLOAD: usize = 2;
const KEY: usize = 3;
// Entry.
const CHAIN: usize = 0;
const OLDER: usize = 1;
const NEWER: usize = 2;
const CHUNKS: usize = 3;
const ENTRY_KEY: usize = 4;

fn next(state: &mut u64) -> u64 {
    *state = state.wrapping_add(GOLDEN);
    let z = (*state ^ *state >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    let z = (z ^ z >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
    z ^ z >> 31
}

fn fold(h: u64, x: u64) -> u64 {
    (h.rotate_left(5) ^ x).wrapping_mul(GOLDEN)
}

fn probe(bytes: Ref) -> u64 {
    let (length, data) = (bytes.word(0), bytes.field(1).cast::<u8>());
    // SAFETY: a byte array has `length` bytes after its length, and is never empty.
    unsafe { length << 16 | u64::from(*data) << 8 | u64::from(*data.add(length as usize - 1)) }
}

fn digest(node: Ref) -> u64 {
    if node.get(LEFT) == NULL {
        return node.word(VALUE);
    }
    let (left, right) = (digest(node.get(LEFT)), digest(node.get(RIGHT)));
    node.word(VALUE).wrapping_add(left.wrapping_mul(3)).wrapping_add(right.wrapping_mul(5))
}

fn sum_path(mut node: Ref, mut turns: u64) -> u64 {
    let mut sum = 0u64;
    while node != NULL {
        sum = sum.wrapping_add(node.word(VALUE));
        node = node.get(turns as usize & 1);
        turns >>= 1;
    }
    sum
}

struct Cache {
    buckets: Ref,
    oldest: Ref,
    newest: Ref,
    vacancies: u64,
}

impl Cache {
    fn bucket(&self, key: u64) -> usize {
        (key.wrapping_mul(GOLDEN) >> 32 & (self.buckets.word(0) - 1)) as usize
    }
}

impl<const B: u8> Thread<B> {
    #[inline(always)]
    fn bytes(&mut self, length: u64, fill: u64) -> Ref {
        let bytes = self.plain_array(length as usize, length as usize);
        // SAFETY: the array has just been made with room for `length` bytes.
        unsafe { bytes.field(1).cast::<u8>().write_bytes(fill as u8, length as usize) };
        bytes
    }

    #[inline(always)]
    fn node(&mut self, left: Ref, right: Ref, value: u64) -> Ref {
        self.object(2, [left.bits(), right.bits(), value])
    }

    fn build(&mut self, depth: u32, value: u64) -> Ref {
        if depth == 0 {
            return self.node(NULL, NULL, value);
        }
        let left = self.build(depth - 1, value << 1);
        let right = self.build(depth - 1, value << 1 | 1);
        self.node(left, right, value)
    }

    fn build_polling(&mut self, depth: u32, value: u64) -> Ref {
        if depth <= UNPOLLED_DEPTH {
            self.poll([]);
            return self.build(depth, value);
        }
        let left = self.build_polling(depth - 1, value << 1);
        self.roots.push(left);
        let right = self.build_polling(depth - 1, value << 1 | 1);
        let left = self.roots.pop().unwrap();
        self.node(left, right, value)
    }

    pub fn trees(&mut self, full: bool) -> u64 {
        let (deepest, mut random, mut h) = (if full { 20 } else { 16 }, 1, 0);
        let kept = self.build_polling(deepest, next(&mut random));
        self.roots.push(kept);
        for depth in (4..=deepest).step_by(2) {
            for _ in 0..1u32 << (deepest - depth + 2) {
                h = fold(h, digest(self.build_polling(depth, next(&mut random))));
            }
        }
        fold(h, digest(self.roots[0]))
    }

    #[inline(always)]
    fn add_children(&mut self, parent: Ref) -> [Ref; 2] {
        let left = self.node(NULL, NULL, parent.word(VALUE) << 1);
        self.set(parent, LEFT, left);
        let right = self.node(NULL, NULL, parent.word(VALUE) << 1 | 1);
        self.set(parent, RIGHT, right);
        [left, right]
    }

    fn populate(&mut self, parent: Ref, depth: u32) {
        if depth > 0 {
            let [left, right] = self.add_children(parent);
            self.populate(left, depth - 1);
            self.populate(right, depth - 1);
        }
    }

    /// Returns where `parent` now is.
    fn populate_polling(&mut self, parent: Ref, depth: u32) -> Ref {
        let [parent] = self.poll([parent]);
        if depth <= UNPOLLED_DEPTH {
            self.populate(parent, depth);
            return parent;
        }
        let [left, _] = self.add_children(parent);
        self.roots.push(parent);
        self.populate_polling(left, depth - 1);
        self.populate_polling(self.roots.last().unwrap().get(RIGHT), depth - 1);
        self.roots.pop().unwrap()
    }

    fn top_down(&mut self, depth: u32, value: u64) -> Ref {
        let root = self.node(NULL, NULL, value);
        self.populate_polling(root, depth)
    }

    pub fn gcbench(&mut self, full: bool) -> u64 {
        const DOUBLES: usize = 500_000;
        let nodes = |depth: u32| (2u32 << depth) - 1;
        let mut random = 2;
        let value = next(&mut random);
        let mut h = fold(0, sum_path(self.build_polling(18, value), value));
        let kept = self.top_down(16, next(&mut random));
        let doubles = self.plain_array(DOUBLES, 8 * DOUBLES);
        for i in 0..DOUBLES {
            // SAFETY: the array has room for `DOUBLES` words after its length.
            unsafe { *doubles.field(1 + i) = (1.0 / (i + 1) as f64).to_bits() };
        }
        self.roots.extend([kept, doubles]);
        for _ in 0..if full { 10 } else { 1 } {
            for depth in (4..=16).step_by(2) {
                let count = (1 + u32::from(full)) * nodes(18) / nodes(depth);
                for _ in 0..count {
                    let value = next(&mut random);
                    h = fold(h, sum_path(self.top_down(depth, value), value));
                }
                for _ in 0..count {
                    let value = next(&mut random);
                    h = fold(h, sum_path(self.build_polling(depth, value), value));
                }
            }
        }
        (0..DOUBLES).fold(fold(h, digest(self.roots[0])), |h, i| fold(h, self.roots[1].word(1 + i)))
    }

    fn payload(&mut self, depth: u32, value: u64) -> Ref {
        let (first, second) = if depth == 0 {
            (self.bytes(40, value), self.bytes(16 + (value & 31), value >> 8))
        } else {
            let first = self.payload(depth - 1, value.wrapping_mul(3).wrapping_add(1));
            (first, self.payload(depth - 1, value.wrapping_mul(5).wrapping_add(2)))
        };
        self.object(2, [first.bits(), second.bits()])
    }

    fn splay_to(&mut self, mut top: Ref, key: u64) -> Ref {
        let [mut low, mut low_last, mut high, mut high_last] = [NULL; 4];
        while key != top.word(KEY) {
            if key < top.word(KEY) {
                let child = top.get(LEFT);
                if child != NULL && key < child.word(KEY) {
                    self.set(top, LEFT, child.get(RIGHT));
                    self.set(child, RIGHT, top);
                    top = child;
                }
                let below = top.get(LEFT);
                if below == NULL {
                    break;
                }
                match high_last {
                    NULL => high = top,
                    last => self.set(last, LEFT, top),
                }
                (high_last, top) = (top, below);
            } else {
                let child = top.get(RIGHT);
                if child != NULL && key > child.word(KEY) {
                    self.set(top, RIGHT, child.get(LEFT));
                    self.set(child, LEFT, top);
                    top = child;
                }
                let below = top.get(RIGHT);
                if below == NULL {
                    break;
                }
                match low_last {
                    NULL => low = top,
                    last => self.set(last, RIGHT, top),
                }
                (low_last, top) = (top, below);
            }
        }
        if low_last != NULL {
            self.set(low_last, RIGHT, top.get(LEFT));
            self.set(top, LEFT, low);
        }
        if high_last != NULL {
            self.set(high_last, LEFT, top.get(RIGHT));
            self.set(top, RIGHT, high);
        }
        top
    }

    fn splay_insert(&mut self, root: Ref, key: u64) -> Ref {
        let payload = self.payload(3, key);
        let node = self.object(3, [0, 0, payload.bits(), key]);
        if root != NULL {
            let top = self.splay_to(root, key);
            let (near, far) = if key < top.word(KEY) { (LEFT, RIGHT) } else { (RIGHT, LEFT) };
            self.set(node, near, top.get(near));
            self.set(node, far, top);
            self.set(top, near, NULL);
        }
        node
    }

    fn splay_take(&mut self, root: Ref, key: u64, h: &mut u64) -> Ref {
        let taken = self.splay_to(root, key);
        let key = taken.word(KEY);
        let leaf = (0..3).fold(taken.get(PAYLOAD), |pair, bit| pair.get(key as usize >> bit & 1));
        *h = fold(*h, key.wrapping_add(probe(leaf.get(0)) + 3 * probe(leaf.get(1))));
        let mut rest = taken.get(RIGHT);
        if taken.get(LEFT) != NULL {
            rest = self.splay_to(taken.get(LEFT), key);
            self.set(rest, RIGHT, taken.get(RIGHT));
        }
        self.set(taken, LEFT, NULL);
        self.set(taken, RIGHT, NULL);
        rest
    }

    pub fn splay(&mut self, full: bool) -> u64 {
        let (nodes, steps) = if full { (50_000, 600_000) } else { (4_000, 40_000) };
        let (mut random, mut h, mut root) = (3, 0, NULL);
        for step in 0..nodes + steps {
            [root] = self.poll([root]);
            root = self.splay_insert(root, next(&mut random));
            if step >= nodes {
                root = self.splay_take(root, next(&mut random), &mut h);
            }
        }
        while root != NULL {
            root = self.splay_take(root, 0, &mut h);
        }
        h
    }

    fn unlink(&mut self, cache: &mut Cache, entry: Ref) {
        let (older, newer) = (entry.get(OLDER), entry.get(NEWER));
        match older {
            NULL => cache.oldest = newer,
            _ => self.set(older, NEWER, newer),
        }
        match newer {
            NULL => cache.newest = older,
            _ => self.set(newer, OLDER, older),
        }
        self.set(entry, OLDER, NULL);
        self.set(entry, NEWER, NULL);
    }

    fn append(&mut self, cache: &mut Cache, entry: Ref) {
        self.set(entry, OLDER, cache.newest);
        match cache.newest {
            NULL => cache.oldest = entry,
            newest => self.set(newest, NEWER, entry),
        }
        cache.newest = entry;
    }

    fn evict(&mut self, cache: &mut Cache) {
        let entry = cache.oldest;
        self.unlink(cache, entry);
        let bucket = cache.bucket(entry.word(ENTRY_KEY));
        let (mut previous, mut other) = (NULL, cache.buckets.get(1 + bucket));
        while other != entry {
            (previous, other) = (other, other.get(CHAIN));
        }
        match previous {
            NULL => self.set_element(cache.buckets, bucket, entry.get(CHAIN)),
            _ => self.set(previous, CHAIN, entry.get(CHAIN)),
        }
        self.set(entry, CHAIN, NULL);
    }

    fn cache_insert(&mut self, cache: &mut Cache, key: u64, shape: u64) -> Ref {
        match cache.vacancies {
            0 => self.evict(cache),
            _ => cache.vacancies -= 1,
        }
        let mut chunks = NULL;
        for i in 0..(shape & 15) + 1 {
            let large = i == 0 && shape >> 4 & 4095 == 0;
            let length = if large { 16384 + (shape >> 16 & 131071) } else { 64 + (shape >> (16 + i) & 255) };
            let chunk = self.bytes(length, (shape >> 48) + i);
            chunks = self.object(2, [chunk.bits(), chunks.bits()]);
        }
        let bucket = cache.bucket(key);
        let entry = self.object(4, [cache.buckets.word(1 + bucket), 0, 0, chunks.bits(), key]);
        self.set_element(cache.buckets, bucket, entry);
        self.append(cache, entry);
        entry
    }

    fn lookup(&mut self, cache: &mut Cache, key: u64, shape: u64) -> Ref {
        let mut entry = cache.buckets.get(1 + cache.bucket(key));
        while entry != NULL && entry.word(ENTRY_KEY) != key {
            entry = entry.get(CHAIN);
        }
        if entry == NULL {
            return self.cache_insert(cache, key, shape);
        }
        self.unlink(cache, entry);
        self.append(cache, entry);
        entry
    }

    #[inline(always)]
    fn poll_cache(&mut self, cache: &mut Cache) {
        if self.should_yield() {
            [cache.buckets, cache.oldest, cache.newest] =
                self.poll([cache.buckets, cache.oldest, cache.newest]);
        }
    }

    pub fn cache(&mut self, full: bool, latencies: &mut Vec<Duration>) -> u64 {
        let (capacity, requests) = if full { (1u64 << 17, 25_000) } else { (1 << 13, 2_000) };
        let (mut random, mut h) = (4, 0);
        latencies.reserve_exact(requests);
        let buckets = self.reference_array(8 * capacity as usize);
        let cache = &mut Cache { buckets, oldest: NULL, newest: NULL, vacancies: capacity };
        for key in 0..capacity {
            self.poll_cache(cache);
            self.cache_insert(cache, key, next(&mut random));
        }
        let mut before = Instant::now();
        for _ in 0..requests {
            for _ in 0..50 {
                self.poll_cache(cache);
                let choice = next(&mut random);
                let keys = if choice & 3 == 0 { capacity / 16 } else { capacity * 16 };
                let entry = self.lookup(cache, choice >> 2 & (keys - 1), next(&mut random));
                h = fold(h, digest(self.build(2, entry.word(ENTRY_KEY) + probe(entry.get(CHUNKS).get(0)))));
            }
            let after = Instant::now();
            latencies.push(after - before);
            before = after;
        }
        let mut entry = cache.oldest;
        while entry != NULL {
            let mut pair = entry.get(CHUNKS);
            while pair != NULL {
                h = fold(h, entry.word(ENTRY_KEY) + probe(pair.get(0)));
                pair = pair.get(1);
            }
            entry = entry.get(NEWER);
        }
        h
    }

    /// The table is the first root.
    fn exchange(&mut self, steps: u32, mut random: u64) -> u64 {
        let mut sum = 0u64;
        for _ in 0..steps {
            self.poll([]);
            sum = sum.wrapping_add(fold(1, digest(self.build(5, next(&mut random)))));
            let (message, table) = (self.build(3, next(&mut random)), self.roots[0]);
            let received =
                self.swap_element(table, (next(&mut random) & (table.word(0) - 1)) as usize, message);
            if received != NULL {
                sum = sum.wrapping_add(fold(2, digest(received)));
            }
        }
        sum
    }

    /// The calling thread is one of the two.
    pub fn threads(&mut self, full: bool) -> u64 {
        let (slots, steps) = if full { (1 << 17, 500_000) } else { (1 << 13, 30_000) };
        let (table, mut other) = (self.reference_array(slots), Self::new());
        self.roots.push(table);
        other.roots.push(table);
        let other = std::thread::spawn(move || {
            let sum = other.exchange(steps, 6);
            other.roots.clear();
            other.stop();
            sum
        });
        let sum = self.exchange(steps, 5);
        self.stop();
        let sum = sum.wrapping_add(other.join().unwrap());
        self.resume();
        let left_over = (0..slots).map(|i| self.roots[0].get(1 + i)).filter(|&message| message != NULL);
        left_over.fold(sum, |sum, message| sum.wrapping_add(fold(2, digest(message))))
    }

    #[inline(always)]
    fn push(&mut self, tail: Ref, value: u64) -> Ref {
        let cell = self.object(1, [0, value]);
        self.set(tail, 0, cell);
        cell
    }

    pub fn list(&mut self, full: bool) -> u64 {
        const BATCH: usize = 1024;
        let length: usize = if full { 1 << 22 } else { 1 << 18 };
        let (mut random, mut h) = (7, 0);
        let mut array = self.reference_array(length);
        for i in 0..length {
            [array] = self.poll([array]);
            let boxed = self.object(0, [next(&mut random)]);
            self.set_element(array, i, boxed);
        }
        let mut head = self.object(1, [0, next(&mut random)]);
        let mut tail = head;
        for _ in 1..length {
            [array, head, tail] = self.poll([array, head, tail]);
            tail = self.push(tail, next(&mut random));
        }
        for _ in 0..16 * length / BATCH {
            [array, head, tail] = self.poll([array, head, tail]);
            for step in 0..BATCH {
                let value = next(&mut random);
                tail = self.push(tail, value);
                let first = head;
                head = first.get(0);
                self.set(first, 0, NULL);
                h = fold(h, first.word(1));
                if step % 32 == 0 {
                    let boxed = self.object(0, [h]);
                    self.set_element(array, value as usize & (length - 1), boxed);
                }
            }
        }
        while head != NULL {
            h = fold(h, head.word(1));
            head = head.get(0);
        }
        (0..length).fold(h, |h, i| fold(h, array.get(1 + i).word(0)))
    }
}
