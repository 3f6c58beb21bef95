//! A seeded random mutator, checked against a shadow graph.

use std::collections::{HashMap, HashSet};

use fastrand::Rng;
use gleaner_precise::observe::Kind;
use gleaner_precise::{CyclePoint, FinalizationQueue, Mutator, Object, Pin, Request};

use crate::runtime::{Program, Shape, Test, Width, id_of, options, shape_of, start};

const ROOTS: usize = 24;

struct Twin {
    shape: Shape,
    references: Vec<Option<u64>>,
    hash: Option<u64>,
}

struct Shadow<S: Width> {
    mutator: Mutator<Test<S>>,
    random: Rng,
    twins: HashMap<u64, Twin>,
    roots: [Option<u64>; ROOTS],
    made: u64,
    owners: usize,
    /// Each pin or ambiguous word holds an object in place: its id, and where it must be.
    pinned: Vec<(u64, Object, Option<Pin>)>,
    queue: FinalizationQueue,
    /// The twins of objects that are registered with `queue`, which may come back at any time.
    registered: HashSet<u64>,
}

fn is_weak(shape: Shape) -> bool {
    matches!(shape, Shape::Weak | Shape::Ephemeron)
}

impl<S: Width> Shadow<S> {
    /// Some reachable object, found by a random walk.
    fn pick(&mut self) -> Option<Object> {
        let mut object = self.mutator.root(self.random.usize(..ROOTS))?;
        for _ in 0..self.random.u8(..12) {
            let count = self.twins[&id_of(object)].references.len();
            object = (count > 0)
                .then(|| self.mutator.get(object, self.random.usize(..count)))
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
            Shape::Node,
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
        let slots = if matches!(shape, Shape::Node | Shape::Weak | Shape::Ephemeron) {
            2
        } else {
            length * usize::from(shape != Shape::Leaf)
        };
        self.twins.insert(self.made, Twin { shape, references: vec![None; slots], hash: None });
        self.owners += usize::from(shape == Shape::Owner);
        // An initialising store, with no barrier.
        if let Some(target) = self
            .pick()
            .filter(|_| slots > 0 && shape != Shape::Owner && (is_weak(shape) || self.random.bool()))
        {
            // SAFETY: the object is new.
            unsafe { self.mutator.slot(object, 0).write(self.mutator.pack(Some(target))) };
            self.twins.get_mut(&self.made).unwrap().references[0] = Some(id_of(target));
        }
        Some(object)
    }

    fn link(&mut self, target: Option<Object>) {
        let Some(holder) = self.pick().filter(|_| self.random.u8(..100) != 0) else {
            let index = self.random.usize(..ROOTS);
            self.roots[index] = target.map(id_of);
            return self.mutator.set_root(index, target);
        };
        let twin = self.twins.get_mut(&id_of(holder)).unwrap();
        if twin.shape == Shape::Owner && self.random.bool() {
            twin.references.push(None);
            self.mutator.set(holder, twin.references.len() - 1, None);
        }
        if !twin.references.is_empty() {
            // A key never changes, and an ephemeron that has lost its key takes no new value.
            let index = self.random.usize(usize::from(is_weak(twin.shape))..twin.references.len());
            if twin.shape == Shape::Ephemeron && self.mutator.get(holder, 0).is_none() {
                return;
            }
            twin.references[index] = target.map(id_of);
            self.mutator.set(holder, index, target);
        }
    }

    /// Registers the object for finalization, or pins it in one of the two ways in place of another.
    fn watch(&mut self, object: Object) {
        // SAFETY: the object is current.
        unsafe {
            match self.random.u8(..3) {
                0 if self.registered.insert(id_of(object)) => {
                    self.mutator.register_finalizer(object, &self.queue)
                }
                way => self
                    .pinned
                    .insert(0, (id_of(object), object, (way == 1).then(|| self.mutator.pin(object)))),
            }
        }
        self.pinned.truncate(6);
        self.publish_words();
    }

    fn publish_words(&self) {
        let words = self
            .pinned
            .iter()
            .filter(|(.., pin)| pin.is_none())
            .map(|(id, object, _)| object.address() + *id as usize % 16);
        *self.mutator.heap().runtime().ambiguous.lock().unwrap() = words.collect();
    }

    /// The ids that `roots` reach. With `weakly`, weak slots are followed too.
    fn reach(&self, roots: impl Iterator<Item = u64>, weakly: bool) -> HashSet<u64> {
        let (mut reached, mut pending, mut waiting) = (HashSet::new(), Vec::from_iter(roots), Vec::new());
        while !pending.is_empty() {
            while let Some(id) = pending.pop() {
                let Some(twin) = self.twins.get(&id).filter(|_| reached.insert(id)) else { continue };
                match twin.references[..] {
                    [key, value] if twin.shape == Shape::Ephemeron && !weakly => {
                        waiting.extend(key.zip(value))
                    }
                    [_, strong] if twin.shape == Shape::Weak && !weakly => pending.extend(strong),
                    _ => pending.extend(twin.references.iter().flatten()),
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
            // SAFETY: the object is current.
            let hash = unsafe { self.mutator.identity_hash(object) };
            assert_eq!(*self.twins.get_mut(&id_of(object)).unwrap().hash.get_or_insert(hash), hash);
        }
        if let Some(object) = target.filter(|_| self.random.u8(..40) == 0) {
            self.watch(object);
        }
        self.link(target);
        if let Some(object) = self.mutator.next_finalizable(&self.queue) {
            assert!(self.registered.remove(&id_of(object)), "an object came back twice");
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

    /// Compares all that is reachable with its twin, and forgets the twins that cannot come back.
    fn check(&mut self) {
        let mut pending: Vec<_> =
            (0..ROOTS).map(|index| (self.mutator.root(index), self.roots[index])).collect();
        pending.extend(self.pinned.iter().map(|&(id, object, _)| (Some(object), Some(id))));
        let roots: Vec<u64> = pending.iter().filter_map(|(_, id)| *id).collect();
        let mut places = HashMap::new();
        while let Some((object, id)) = pending.pop() {
            assert_eq!(object.map(id_of), id);
            let Some((object, id)) = object.zip(id) else { continue };
            if let Some(first) = places.insert(id, object) {
                assert_eq!(first, object, "object {id} exists twice");
                continue;
            }
            let twin = self.twins.get_mut(&id).unwrap();
            assert_eq!(shape_of(object), twin.shape);
            // SAFETY: the object is current.
            assert!(twin.hash.is_none_or(|hash| hash == unsafe { self.mutator.identity_hash(object) }));
            // Whether a key may die depends on when the collector looked; `check_exactly` judges that.
            if is_weak(twin.shape) && twin.references[0].is_some() && self.mutator.get(object, 0).is_none() {
                twin.references[..=usize::from(twin.shape == Shape::Ephemeron)].fill(None);
            }
            pending.extend(
                twin.references.iter().enumerate().map(|(index, &id)| (self.mutator.get(object, index), id)),
            );
        }
        let possible = self.reach(roots.into_iter().chain(self.registered.iter().copied()), true);
        self.twins.retain(|id, _| possible.contains(id));
        let destroyed = self.mutator.heap().runtime().destroyed.lock().unwrap();
        assert!(!destroyed.iter().any(|id| places.contains_key(id)), "a live object was destroyed");
    }

    /// Checks that a full collection keeps exactly what is strongly reachable, and returns that.
    fn check_exactly(&mut self) -> HashSet<u64> {
        self.queue = self.mutator.heap().finalization_queue();
        self.registered.clear();
        self.check();
        let roots = self.roots.iter().flatten().copied().chain(self.pinned.iter().map(|(id, ..)| *id));
        let live = self.reach(roots, false);
        self.mutator.collect(Request::Full);
        self.check();
        assert_eq!(HashSet::from_iter(self.twins.keys().copied()), live);
        live
    }
}

/// Returns the kinds of pause that it reached.
fn run<S: Width>(seed: u64) -> HashSet<Kind> {
    let mut random = Rng::with_seed(seed);
    let mut list = format!("workers={}", random.choice([1, 1, 2, 3, 8]).unwrap());
    let extras = ["verify", "region=4k", "eden=64k", "stress=400", "fail-evacuation=5", "pause-goal=50us"];
    extras.iter().filter(|_| random.u8(..5) < 2).for_each(|extra| list += &format!(",{extra}"));
    list += random.choice([",heap=1m,poison", ",heap=2m", ",heap=8m,poison"]).unwrap();
    println!("seed {seed}, {}-byte slots: {list}", size_of::<S>());

    let (mutator, log) = start::<S>(options(&list), ROOTS);
    let queue = mutator.heap().finalization_queue();
    let mut shadow = Shadow {
        mutator,
        random,
        twins: HashMap::new(),
        roots: [None; ROOTS],
        made: 0,
        owners: 0,
        pinned: Vec::new(),
        queue,
        registered: HashSet::new(),
    };
    for round in 0..24 {
        (0..1500).for_each(|_| shadow.step());
        match shadow.random.u8(..8) {
            // Every other seed spends its time with a cycle held at one point after another.
            _ if seed % 2 == 1 => {
                shadow.mutator.hold_cycle_at(CyclePoint::ALL[round % CyclePoint::ALL.len()])
            }
            0 => shadow.mutator.collect(Request::Full),
            1 => _ = shadow.mutator.collect_unless(|| shadow.random.bool()),
            2..5 => shadow.mutator.collect(Request::Concurrent),
            _ => shadow.mutator.collect(Request::Young),
        }
        shadow.check();
    }

    let live = shadow.check_exactly();
    let destroyed = shadow.mutator.heap().runtime().destroyed.clone();
    let live_owners = live.iter().filter(|id| shadow.twins[id].shape == Shape::Owner).count();
    assert_eq!(destroyed.lock().unwrap().len(), shadow.owners - live_owners, "garbage stayed");
    drop(shadow.mutator);
    let destroyed = destroyed.lock().unwrap();
    assert_eq!((destroyed.len(), HashSet::<_>::from_iter(&*destroyed).len()), (shadow.owners, shadow.owners));
    log.lock().unwrap().iter().map(|collection| collection.kind).collect()
}

/// `GLEANER_TEST_SEEDS=FROM..TO` runs other seeds.
fn run_seeds<S: Width>() {
    let seeds = std::env::var("GLEANER_TEST_SEEDS").unwrap_or("0..24".into());
    let (from, to) = seeds.split_once("..").expect("GLEANER_TEST_SEEDS is FROM..TO");
    let reached: HashSet<Kind> = (from.parse().unwrap()..to.parse().unwrap()).flat_map(run::<S>).collect();
    assert!(Kind::ALL.iter().all(|kind| reached.contains(kind)), "the seeds reached only {reached:?}");
}

#[test]
fn full_width_slots() {
    run_seeds::<u64>();
}

#[test]
fn compressed_slots() {
    run_seeds::<u32>();
}
