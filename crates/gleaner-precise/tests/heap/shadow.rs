//! A seeded random mutator, checked against a shadow graph.

use std::collections::{HashMap, HashSet};

use fastrand::Rng;
use gleaner_precise::observe::Kind;
use gleaner_precise::{CyclePoint, Mutator, Object, Request};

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
        let shapes =
            [Shape::Node, Shape::Node, Shape::Array, Shape::Pairs, Shape::Custom, Shape::Owner, Shape::Leaf];
        let shape = self.random.choice(shapes).unwrap();
        self.made += 1;
        let object = self.mutator.try_make(shape, length, self.made).ok()?;
        let slots = if shape == Shape::Node { 2 } else { length * usize::from(shape != Shape::Leaf) };
        self.twins.insert(self.made, Twin { shape, references: vec![None; slots], hash: None });
        self.owners += usize::from(shape == Shape::Owner);
        // An initialising store, with no barrier.
        if let Some(target) = self.pick().filter(|_| slots > 0 && shape != Shape::Owner && self.random.bool())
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
            let index = self.random.usize(..twin.references.len());
            twin.references[index] = target.map(id_of);
            self.mutator.set(holder, index, target);
        }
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
        self.link(target);
        if self.mutator.safepoint().is_err() {
            self.check();
            self.roots = [None; ROOTS];
            self.mutator.roots_mut().fill(S::default());
        }
    }

    /// Compares all that is reachable with its twin, and forgets the other twins.
    fn check(&mut self) {
        let mut pending: Vec<_> =
            (0..ROOTS).map(|index| (self.mutator.root(index), self.roots[index])).collect();
        let mut places = HashMap::new();
        while let Some((object, id)) = pending.pop() {
            assert_eq!(object.map(id_of), id);
            let Some((object, id)) = object.zip(id) else { continue };
            if let Some(first) = places.insert(id, object) {
                assert_eq!(first, object, "object {id} exists twice");
                continue;
            }
            let twin = &self.twins[&id];
            assert_eq!(shape_of(object), twin.shape);
            // SAFETY: the object is current.
            assert!(twin.hash.is_none_or(|hash| hash == unsafe { self.mutator.identity_hash(object) }));
            pending.extend(
                twin.references.iter().enumerate().map(|(index, &id)| (self.mutator.get(object, index), id)),
            );
        }
        self.twins.retain(|id, _| places.contains_key(id));
        let destroyed = self.mutator.heap().runtime().destroyed.lock().unwrap();
        assert!(!destroyed.iter().any(|id| places.contains_key(id)), "a live object was destroyed");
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
    let mut shadow =
        Shadow { mutator, random, twins: HashMap::new(), roots: [None; ROOTS], made: 0, owners: 0 };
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

    shadow.mutator.collect(Request::Full);
    let destroyed = shadow.mutator.heap().runtime().destroyed.clone();
    let live_owners = shadow.twins.values().filter(|twin| twin.shape == Shape::Owner).count();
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
