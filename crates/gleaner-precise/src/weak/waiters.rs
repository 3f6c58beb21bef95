//! The ephemerons that wait for each key.
//!
//! A chained hash table that hashes an address to itself. Keys that were allocated together then share
//! cache lines here too, which a general-purpose map would scatter.

use crate::Object;

const END: usize = usize::MAX;

struct Entry {
    key: Object,
    /// `None` once removed.
    ephemeron: Option<Object>,
    next: usize,
}

#[derive(Default)]
pub(super) struct Waiters {
    /// Its length is zero or odd, so that keys at any regular stride spread out.
    heads: Vec<usize>,
    entries: Vec<Entry>,
}

impl Waiters {
    pub(super) fn add(&mut self, key: Object, ephemeron: Object) {
        if self.entries.len() >= self.heads.len() {
            self.heads = vec![END; self.entries.len() * 4 + 61];
            (0..self.entries.len()).for_each(|index| self.link(index));
        }
        self.entries.push(Entry { key, ephemeron: Some(ephemeron), next: END });
        self.link(self.entries.len() - 1);
    }

    /// Removes each ephemeron that waits for `key`, and gives it to `wake`.
    pub(super) fn remove(&mut self, key: Object, mut wake: impl FnMut(Object)) {
        let mut index = self.heads[self.bucket(key)];
        while let Some(entry) = self.entries.get_mut(index) {
            entry.ephemeron.take_if(|_| entry.key == key).map(&mut wake);
            index = entry.next;
        }
    }

    /// Each key, with an ephemeron that still waits for it.
    pub(super) fn remaining(self) -> impl Iterator<Item = (Object, Object)> {
        self.entries.into_iter().filter_map(|entry| Some((entry.key, entry.ephemeron?)))
    }

    fn link(&mut self, index: usize) {
        let bucket = self.bucket(self.entries[index].key);
        self.entries[index].next = std::mem::replace(&mut self.heads[bucket], index);
    }

    fn bucket(&self, key: Object) -> usize {
        key.address() / 8 % self.heads.len()
    }
}

#[cfg(test)]
mod tests {
    use gleaner_core::memory::Addr;
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn waiters_agree_with_a_list(changes in vec((0..4, 1..150_usize), 1..200)) {
            let object = |number: usize| Object::at(Addr::exposed(8 * number));
            let (mut waiters, mut twin) = (Waiters::default(), Vec::new());
            for (serial, (change, key)) in changes.into_iter().enumerate() {
                let (key, ephemeron) = (object(key), object(1000 + serial));
                if change > 0 || serial == 0 {
                    waiters.add(key, ephemeron);
                    twin.push((key, ephemeron));
                    continue;
                }
                let mut woken = Vec::new();
                waiters.remove(key, |ephemeron| woken.push((key, ephemeron)));
                woken.sort_by_key(|(_, ephemeron)| ephemeron.address());
                prop_assert_eq!(woken, Vec::from_iter(twin.extract_if(.., |entry| entry.0 == key)));
            }
            prop_assert_eq!(Vec::from_iter(waiters.remaining()), twin);
        }
    }
}
