//! One thread's random changes to a graph of its own, each mirrored in a shadow graph.

use std::collections::{HashMap, HashSet};
use std::hint::black_box;

use fastrand::Rng;
use gleaner_precise::{CyclePoint, FinalizationQueue, Heap, Mutator, Object, Pin, Request};

use super::runtime::{Program, Shape, Test, Width, id_of, shape_of};

const ROOTS: usize = 24;
const STEPS_PER_ROUND: usize = 1500;

/// What an object must hold.
struct Expected {
    shape: Shape,
    references: Vec<Option<u64>>,
    hash: Option<u64>,
}

/// The other threads that use the heap. They matter because one thread's ambiguous root may keep any thread's garbage
/// alive. A stale word on a stack can do so, as can half of a word if references are compressed.
#[derive(Clone, Copy, PartialEq)]
pub enum Peers {
    Alone,
    /// No thread has ambiguous roots.
    Exact,
    /// Threads have ambiguous roots, so none can check that all of its garbage is freed.
    Ambiguous,
}

pub struct Shadow<S: Width> {
    mutator: Mutator<Test<S>>,
    peers: Peers,
    random: Rng,
    shadows: HashMap<u64, Expected>,
    roots: [Option<u64>; ROOTS],
    /// The last id given out.
    made: u64,
    owners: Vec<u64>,
    /// Each pin or ambiguous word holds an object in place: its id, and where it must be.
    pinned: Vec<(u64, Object, Option<Pin>)>,
    queue: FinalizationQueue,
    /// The ids of the objects that are registered with `queue`, which may deliver them at any time.
    registered: HashSet<u64>,
    /// Whether finalized objects are linked into the graph again. If not, a dead object stays unreachable, so one
    /// that is declared dead too early can be detected.
    resurrects: bool,
    /// The objects that the heap has called dead since the last check, by clearing a key or handing one back.
    declared_dead: Vec<u64>,
    /// This thread's part of the runtime's ambiguous roots.
    words: Vec<usize>,
}

fn is_weak(shape: Shape) -> bool {
    matches!(shape, Shape::Weak | Shape::Ephemeron)
}

impl<S: Width> Shadow<S> {
    /// Attaches the calling thread, whose objects' ids count up from `first_id`.
    pub fn new(heap: &Heap<Test<S>>, first_id: u64, peers: Peers, mut random: Rng) -> Self {
        Self {
            mutator: heap.attach(vec![S::default(); ROOTS]),
            peers,
            shadows: HashMap::new(),
            roots: [None; ROOTS],
            made: first_id,
            owners: Vec::new(),
            pinned: Vec::new(),
            queue: heap.finalization_queue(),
            registered: HashSet::new(),
            resurrects: random.bool(),
            declared_dead: Vec::new(),
            words: Vec::new(),
            random,
        }
    }

    /// Returns the ids of the owners that it made. With `steps_the_cycle`, each round holds concurrent marking at its
    /// next stage, which only a heap's sole thread may do.
    pub fn run(mut self, rounds: usize, steps_the_cycle: bool) -> Vec<u64> {
        // A check reads every weak slot, which keeps its target while marking goes on. So every other cycle goes
        // straight to clearing, and has dead keys.
        let from_clearing = CyclePoint::ALL.into_iter().filter(|&point| point >= CyclePoint::Clearing);
        for point in CyclePoint::ALL.into_iter().chain(from_clearing).cycle().take(rounds) {
            (0..STEPS_PER_ROUND).for_each(|_| self.step());
            match self.random.u8(..9) {
                _ if steps_the_cycle => self.mutator.hold_cycle_at(point),
                0 => self.mutator.collect(Request::Full),
                1 => _ = self.mutator.collect_unless(|| self.random.bool()),
                2..5 => self.mutator.collect(Request::Concurrent),
                5 if self.peers != Peers::Exact => self.hold_on_the_native_stack(),
                _ => self.mutator.collect(Request::Young),
            }
            self.check();
        }
        self.pinned.retain(|(.., pin)| pin.is_some());
        self.publish_words();
        if self.peers != Peers::Ambiguous {
            self.check_finalization();
            let live = self.check_exactly();
            // Otherwise another thread may be part of the way through the destructors.
            if self.peers == Peers::Alone {
                let dead = self.owners.iter().filter(|id| !live.contains(id)).count();
                let destroyed = self.mutator.heap().runtime().destroyed.lock().unwrap().len();
                assert_eq!(destroyed, dead, "garbage stayed");
            }
        }
        self.owners
    }

    /// Collects while only the native stack refers to an object. The scan also finds stale words, which must do no
    /// harm.
    fn hold_on_the_native_stack(&mut self) {
        let Ok(leaf) = self.mutator.try_make(Shape::Leaf, 0, self.made) else { return };
        self.mutator.scan_native_stack(true);
        self.mutator.collect(if self.random.bool() { Request::Young } else { Request::Full });
        self.mutator.scan_native_stack(false);
        assert_eq!(id_of(black_box(leaf)), self.made, "an object on the native stack was lost");
    }

    /// Reads a slot as `load_weak` asks: an ephemeron's value counts only while it has its key.
    fn follow(mutator: &Mutator<Test<S>>, holder: Object, index: usize) -> Option<Object> {
        let has_lost_key = shape_of(holder) == Shape::Ephemeron && mutator.get(holder, 0).is_none();
        if has_lost_key { None } else { mutator.get(holder, index) }
    }

    /// Some reachable object, found by a random walk.
    fn pick(&mut self) -> Option<Object> {
        let mut object = self.mutator.root(self.random.usize(..ROOTS))?;
        for _ in 0..self.random.u8(..12) {
            let count = self.shadows[&id_of(object)].references.len();
            object = (count > 0)
                .then(|| Self::follow(&self.mutator, object, self.random.usize(..count)))
                .flatten()
                .unwrap_or(object);
        }
        Some(object)
    }

    fn make(&mut self) -> Option<Object> {
        let length =
            if self.random.u8(..60) == 0 { self.random.usize(..3000) } else { self.random.usize(..12) };
        let shapes = [
            Shape::Node,
            Shape::Cell,
            Shape::Array,
            Shape::Pairs,
            Shape::Custom,
            Shape::Owner,
            Shape::Leaf,
            Shape::Weak,
            Shape::Ephemeron,
        ];
        let shape = self.random.choice(shapes).unwrap();
        self.made += 1;
        let object = self.mutator.try_make(shape, length, self.made).ok()?;
        let slots = match shape {
            Shape::Leaf => 0,
            Shape::Cell => 1,
            Shape::Node | Shape::Weak | Shape::Ephemeron => 2,
            _ => length,
        };
        self.shadows.insert(self.made, Expected { shape, references: vec![None; slots], hash: None });
        self.owners.extend((shape == Shape::Owner).then_some(self.made));
        // An initialising store, with no barrier.
        if let Some(target) = self
            .pick()
            .filter(|_| slots > 0 && shape != Shape::Owner && (is_weak(shape) || self.random.bool()))
        {
            // SAFETY: the object is new.
            unsafe { self.mutator.slot(object, 0).write(self.mutator.pack(Some(target))) };
            self.shadows.get_mut(&self.made).unwrap().references[0] = Some(id_of(target));
        }
        Some(object)
    }

    fn link(&mut self, target: Option<Object>) {
        let Some(holder) = self.pick().filter(|_| self.random.u8(..100) != 0) else {
            let index = self.random.usize(..ROOTS);
            self.roots[index] = target.map(id_of);
            return self.mutator.set_root(index, target);
        };
        let shadow = self.shadows.get_mut(&id_of(holder)).unwrap();
        if shadow.shape == Shape::Owner && self.random.bool() {
            shadow.references.push(None);
            self.mutator.set(holder, shadow.references.len() - 1, None);
        }
        if !shadow.references.is_empty() {
            // A key never changes, and an ephemeron that has lost its key takes no new value.
            let index = self.random.usize(usize::from(is_weak(shadow.shape))..shadow.references.len());
            if shadow.shape == Shape::Ephemeron && self.mutator.get(holder, 0).is_none() {
                return;
            }
            shadow.references[index] = target.map(id_of);
            self.mutator.set(holder, index, target);
        }
    }

    /// Registers the object for finalization, or else holds it in place by a pin or an ambiguous word. Only the last
    /// six are held.
    fn watch(&mut self, object: Object) {
        // SAFETY: the object was made or found in this step, and no safepoint has passed.
        unsafe {
            match self.random.u8(..3) {
                0 if self.registered.insert(id_of(object)) => {
                    self.mutator.register_finalizer(object, &self.queue)
                }
                way => {
                    let pin = (way == 1 || self.peers == Peers::Exact).then(|| self.mutator.pin(object));
                    self.pinned.insert(0, (id_of(object), object, pin));
                }
            }
        }
        self.pinned.truncate(6);
        self.publish_words();
    }

    fn publish_words(&mut self) {
        let words = self
            .pinned
            .iter()
            .filter(|(.., pin)| pin.is_none())
            .map(|(id, object, _)| object.address() + *id as usize % 16);
        let mut published = self.mutator.heap().runtime().ambiguous.lock().unwrap();
        published.retain(|word| !self.words.contains(word));
        self.words = words.collect();
        published.extend(&self.words);
    }

    /// The ids that `roots` reach. With `weakly`, weak slots are followed too.
    fn reach(&self, roots: impl Iterator<Item = u64>, weakly: bool) -> HashSet<u64> {
        let (mut reached, mut pending, mut waiting) = (HashSet::new(), Vec::from_iter(roots), Vec::new());
        while !pending.is_empty() {
            while let Some(id) = pending.pop() {
                let Some(shadow) = self.shadows.get(&id).filter(|_| reached.insert(id)) else { continue };
                match shadow.references[..] {
                    [key, value] if shadow.shape == Shape::Ephemeron && !weakly => {
                        waiting.extend(key.zip(value))
                    }
                    [_, strong] if shadow.shape == Shape::Weak && !weakly => pending.extend(strong),
                    _ => pending.extend(shadow.references.iter().flatten()),
                }
            }
            pending.extend(waiting.extract_if(.., |(key, _)| reached.contains(key)).map(|(_, value)| value));
        }
        reached
    }

    fn step(&mut self) {
        let target = match self.random.u8(..20) {
            0 => None,
            1..6 => self.pick(),
            _ => self.make(),
        };
        if let Some(object) = target.filter(|_| self.random.u8(..8) == 0) {
            // SAFETY: the object was just made or found, with no safepoint since.
            let hash = unsafe { self.mutator.identity_hash(object) };
            assert_eq!(*self.shadows.get_mut(&id_of(object)).unwrap().hash.get_or_insert(hash), hash);
        }
        if let Some(object) = target.filter(|_| self.random.u8(..40) == 0) {
            self.watch(object);
        }
        self.link(target);
        if let Some(object) = self.next_finalized().filter(|_| self.resurrects) {
            self.link(Some(object));
        }
        if self.mutator.safepoint().is_err() {
            self.check();
            self.roots = [None; ROOTS];
            self.mutator.roots_mut().fill(S::default());
            self.pinned.clear();
            self.publish_words();
            self.queue = self.mutator.heap().finalization_queue();
            self.registered.clear();
        }
    }

    fn next_finalized(&mut self) -> Option<Object> {
        let object = self.mutator.next_finalizable(&self.queue)?;
        assert!(self.registered.remove(&id_of(object)), "an object came back twice");
        self.declared_dead.push(id_of(object));
        Some(object)
    }

    /// Compares all that is reachable with its shadow, and forgets the shadows that cannot come back. Returns
    /// the reachable objects by id.
    fn check(&mut self) -> HashMap<u64, Object> {
        let mut pending: Vec<_> =
            (0..ROOTS).map(|index| (self.mutator.root(index), self.roots[index])).collect();
        pending.extend(self.pinned.iter().map(|&(id, object, _)| (Some(object), Some(id))));
        let roots: Vec<u64> = pending.iter().filter_map(|(_, id)| *id).collect();
        let mut places = HashMap::new();
        while let Some((object, id)) = pending.pop() {
            assert_eq!(object.map(id_of), id, "a slot holds the wrong object");
            let Some((object, id)) = object.zip(id) else { continue };
            if let Some(first) = places.insert(id, object) {
                assert_eq!(first, object, "object {id} exists twice");
                continue;
            }
            let shadow = self.shadows.get_mut(&id).unwrap();
            assert_eq!(shape_of(object), shadow.shape);
            // SAFETY: the object was read from the heap during this check, which has no safepoint.
            assert!(shadow.hash.is_none_or(|hash| hash == unsafe { self.mutator.identity_hash(object) }));
            if is_weak(shadow.shape)
                && shadow.references[0].is_some()
                && self.mutator.get(object, 0).is_none()
            {
                self.declared_dead.extend(shadow.references[0]);
                shadow.references[..=usize::from(shadow.shape == Shape::Ephemeron)].fill(None);
            }
            pending.extend(
                shadow
                    .references
                    .iter()
                    .enumerate()
                    .map(|(index, &id)| (Self::follow(&self.mutator, object, index), id)),
            );
        }
        let early = self.declared_dead.drain(..).find(|id| !self.resurrects && places.contains_key(id));
        assert_eq!(early, None, "a reachable object was finalized, or a weak slot to it cleared");
        let possible = self.reach(roots.into_iter().chain(self.registered.iter().copied()), true);
        self.shadows.retain(|id, _| possible.contains(id));
        let destroyed = self.mutator.heap().runtime().destroyed.lock().unwrap();
        assert!(!destroyed.iter().any(|id| places.contains_key(id)), "a live object was destroyed");
        places
    }

    fn strongly_reachable(&self) -> HashSet<u64> {
        self.reach(self.roots.iter().flatten().copied().chain(self.pinned.iter().map(|(id, ..)| *id)), false)
    }

    /// Checks that every registered object comes back once it is dead.
    fn check_finalization(&mut self) {
        // What waits in the queue keeps more alive, so the last collection must find it empty.
        loop {
            self.mutator.collect(Request::Full);
            if std::iter::from_fn(|| self.next_finalized()).count() == 0 {
                break;
            }
        }
        self.check();
        assert!(self.registered.is_subset(&self.strongly_reachable()), "a dead object was never finalized");
    }

    /// Checks that a full collection keeps exactly what is strongly reachable, and returns that.
    fn check_exactly(&mut self) -> HashSet<u64> {
        self.queue = self.mutator.heap().finalization_queue();
        self.registered.clear();
        self.check();
        let live = self.strongly_reachable();
        self.mutator.collect(Request::Full);
        for ephemeron in self.check().into_values().filter(|&object| shape_of(object) == Shape::Ephemeron) {
            let [key, value] = [0, 1].map(|index| self.mutator.get(ephemeron, index));
            assert!(key.is_some() || value.is_none(), "an ephemeron kept its value without its key");
        }
        assert_eq!(HashSet::from_iter(self.shadows.keys().copied()), live);
        live
    }
}
