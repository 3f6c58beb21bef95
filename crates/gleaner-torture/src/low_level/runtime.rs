//! A runtime for tests and benchmarks, with an object of each kind of layout.
//!
//! Invariant: every `Object` that is passed to a helper here is *current*: it was made or read since the last
//! safepoint. The helpers are not marked `unsafe`, to keep the tests short, so the tests must see to that.

use std::marker::PhantomData;
use std::sync::{Arc, Mutex};

use gleaner_precise::observe::{Collection, Event};
use gleaner_precise::{
    AmbiguousRoots, Heap, Mutator, Object, Options, Runtime, Slot, Slots, TypeInfo, Visit,
};

pub trait Width: Slot + std::fmt::Debug {
    fn pack(address: usize, base: usize) -> Self;
    fn unpack(self, base: usize) -> usize;
}

impl Width for u64 {
    fn pack(address: usize, _: usize) -> Self {
        address as u64
    }
    fn unpack(self, _: usize) -> usize {
        self as usize
    }
}

impl Width for u32 {
    fn pack(address: usize, base: usize) -> Self {
        u32::try_from((address - base) >> 3).unwrap()
    }
    fn unpack(self, base: usize) -> usize {
        base + ((self as usize) << 3)
    }
}

/// Every body has a 64-bit id, which comes first unless it says otherwise.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shape {
    /// Two references.
    Node,
    /// One reference.
    Cell,
    /// Any number of references.
    Array,
    /// Any number of (reference, number) pairs.
    Pairs,
    /// Like `Array`, but traced by a call.
    Custom,
    /// Full-width references in a vector outside the heap, and a destructor.
    Owner,
    /// Any number of bytes.
    Leaf,
    /// A weak slot and a strong one, and then the id.
    Weak,
    /// A key and a value, and then the id.
    Ephemeron,
}

#[repr(C)]
pub struct Owned {
    id: u64,
    pub references: Vec<u64>,
    destroyed: Arc<Mutex<Vec<u64>>>,
}

/// A buffer, and the roots in it: each one's byte offset, and whether it is compressed.
type Code = (Vec<u8>, Vec<(usize, bool)>);

#[derive(Default)]
pub struct Test<S> {
    /// The ids of the owners that have been destroyed.
    pub destroyed: Arc<Mutex<Vec<u64>>>,
    pub code: Mutex<Code>,
    pub ambiguous: Mutex<Vec<usize>>,
    width: PhantomData<S>,
}

impl<S: Width> Test<S> {
    const SLOT: usize = size_of::<S>();
    const NODE: &TypeInfo =
        &TypeInfo::new("Node", 8 + 2 * Self::SLOT).with_references(0b11 << (8 / Self::SLOT));
    const CELL: &TypeInfo = &TypeInfo::new("Cell", 8 + Self::SLOT).with_references(1 << (8 / Self::SLOT));
    const ARRAY: &TypeInfo = &TypeInfo::new("Array", 8).with_elements(Self::SLOT).with_element_references(1);
    const PAIRS: &TypeInfo =
        &TypeInfo::new("Pairs", 8).with_elements(2 * Self::SLOT).with_element_references(1);
    const CUSTOM: &TypeInfo = &TypeInfo::new("Custom", 8).with_elements(Self::SLOT).with_custom_trace();
    const OWNER: &TypeInfo =
        &TypeInfo::new("Owner", size_of::<Owned>()).with_logged_trace().with_destructor();
    const LEAF: &TypeInfo = &TypeInfo::new("Leaf", 8).with_elements(1);
    const WEAK: &TypeInfo = &TypeInfo::new("Weak", 2 * Self::SLOT + 8).with_references(0b10).with_weak_slot();
    const EPHEMERON: &TypeInfo = &TypeInfo::new("Ephemeron", 2 * Self::SLOT + 8).with_ephemeron();

    pub fn info(shape: Shape) -> &'static TypeInfo {
        [
            Self::NODE,
            Self::CELL,
            Self::ARRAY,
            Self::PAIRS,
            Self::CUSTOM,
            Self::OWNER,
            Self::LEAF,
            Self::WEAK,
            Self::EPHEMERON,
        ][shape as usize]
    }
}

// SAFETY: a slot is null or a plain reference, and all roots are reported.
unsafe impl<S: Width> Runtime for Test<S> {
    type Slot = S;
    type ThreadRoots = Vec<S>;

    fn decode(word: u64) -> usize {
        word as usize
    }

    fn trace_thread_roots(&self, roots: &mut Vec<S>, slots: &mut Slots<'_>) {
        let first = roots.as_mut_ptr().expose_provenance();
        slots.in_parts(roots.len(), |part, slots| {
            let root = |index| std::ptr::with_exposed_provenance_mut::<S>(first).wrapping_add(index);
            // SAFETY: the indices are the vector's, which does not change during a pause.
            part.for_each(|index| unsafe { S::report(root(index), slots) });
        });
    }

    fn trace_global_roots(&self, slots: &mut Slots<'_>) {
        let (bytes, places) = &mut *self.code.lock().unwrap();
        for &(offset, compressed) in places.iter() {
            let slot = bytes.as_mut_ptr().wrapping_add(offset);
            // SAFETY: the lock is held until the flush.
            unsafe { if compressed { slots.compressed(slot.cast()) } else { slots.full(slot.cast()) } }
        }
        slots.flush();
    }

    fn trace_ambiguous_roots(&self, _: &mut Vec<S>, words: &mut AmbiguousRoots<'_>) {
        let all = self.ambiguous.lock().unwrap();
        let Some((&first, rest)) = all.split_first() else { return };
        words.word(first);
        // SAFETY: the lock keeps the words in place.
        unsafe { words.range(rest.as_ptr().cast(), rest.as_ptr_range().end.cast()) };
    }

    unsafe fn trace_object(object: Object, visit: Visit, slots: &mut Slots<'_>) {
        // SAFETY: the object is a `Custom` or an `Owner`, as its name says.
        unsafe {
            if shape_of(object) == Shape::Custom {
                visit.elements.for_each(|index| S::report(object.elements().cast::<S>().add(index), slots));
            } else {
                let references = &(*object.body().cast::<Owned>()).references;
                (0..references.len()).for_each(|index| slots.full(references.as_ptr().cast_mut().add(index)));
            }
        }
    }

    unsafe fn destroy(object: Object) {
        // SAFETY: only owners have a destructor, and it runs once.
        let owned = unsafe { object.body().cast::<Owned>().read() };
        owned.destroyed.lock().unwrap().push(owned.id);
    }
}

pub fn shape_of(object: Object) -> Shape {
    // SAFETY: the object is current, so its header holds its type and no forwarding address.
    match unsafe { object.type_info() }.name() {
        "Node" => Shape::Node,
        "Cell" => Shape::Cell,
        "Array" => Shape::Array,
        "Pairs" => Shape::Pairs,
        "Custom" => Shape::Custom,
        "Owner" => Shape::Owner,
        "Weak" => Shape::Weak,
        "Ephemeron" => Shape::Ephemeron,
        _ => Shape::Leaf,
    }
}

pub fn id_of(object: Object) -> u64 {
    // SAFETY: the object is current, and `try_make` wrote an id at this place.
    unsafe { id_place(object, shape_of(object)).read() }
}

fn id_place(object: Object, shape: Shape) -> *mut u64 {
    // SAFETY: the object is current, and only addresses within it or at its end are computed.
    let (body, end) = unsafe { (object.body().cast::<u64>(), object.elements().cast::<u64>()) };
    if matches!(shape, Shape::Weak | Shape::Ephemeron) { end.wrapping_sub(1) } else { body }
}

pub type Log = Arc<Mutex<Vec<Collection>>>;

pub fn options(list: &str) -> Options {
    Options::new().ignore_env().apply(list).unwrap()
}

/// A mutator of a new heap with `roots` null roots, and the reports of its collections.
pub fn start<S: Width>(options: Options, roots: usize) -> (Mutator<Test<S>>, Log) {
    let log = Log::default();
    let record = Arc::clone(&log);
    let options = options.listener(move |event: &Event<'_>| {
        if let Event::CollectionEnded(collection) = event {
            record.lock().unwrap().push((*collection).clone());
        }
    });
    (Heap::new(Test::default(), options).unwrap().attach(vec![S::default(); roots]), log)
}

pub trait Program<S: Width> {
    fn mutator(&self) -> &Mutator<Test<S>>;
    fn mutator_mut(&mut self) -> &mut Mutator<Test<S>>;

    /// An object whose references are null. It never collects.
    fn try_make(&self, shape: Shape, length: usize, id: u64) -> Result<Object, gleaner_precise::Full> {
        let info = Test::<S>::info(shape);
        // SAFETY: every slot is initialised here. A leaf's bytes are never read unless they were written.
        unsafe {
            let object = self.mutator().try_allocate_uninit(info, length)?;
            if shape == Shape::Owner {
                let destroyed = Arc::clone(&self.mutator().heap().runtime().destroyed);
                object.body().cast::<Owned>().write(Owned { id, references: vec![0; length], destroyed });
            } else if shape != Shape::Leaf {
                let end = object.as_ptr().as_ptr().add(info.size_for(length).unwrap().get());
                object.body().write_bytes(0, end.offset_from_unsigned(object.body()));
            }
            id_place(object, shape).write(id);
            Ok(object)
        }
    }

    fn make(&self, shape: Shape, length: usize, id: u64) -> Object {
        self.try_make(shape, length, id).unwrap()
    }

    fn make_weak(&self, shape: Shape, key: Option<Object>, value: Option<Object>, id: u64) -> Object {
        let object = self.make(shape, 0, id);
        // SAFETY: the object is new.
        unsafe { object.body().cast::<[S; 2]>().write([self.pack(key), self.pack(value)]) };
        object
    }

    fn pack(&self, object: Option<Object>) -> S {
        object.map_or(S::default(), |object| S::pack(object.address(), self.mutator().heap().base()))
    }

    fn unpack(&self, word: S) -> Option<Object> {
        // SAFETY: a word that is not null is a reference.
        (word != S::default())
            .then(|| unsafe { Object::from_address(word.unpack(self.mutator().heap().base())) })
    }

    fn root(&self, index: usize) -> Option<Object> {
        self.unpack(self.mutator().roots()[index])
    }

    fn set_root(&mut self, index: usize, object: Option<Object>) {
        self.mutator_mut().roots_mut()[index] = self.pack(object);
    }

    fn slot(&self, holder: Object, index: usize) -> *mut S {
        // SAFETY: the holder is current, and callers pass an index below its slot count.
        unsafe {
            match shape_of(holder) {
                Shape::Node | Shape::Cell => holder.body().add(8).cast::<S>().add(index),
                Shape::Weak | Shape::Ephemeron => holder.body().cast::<S>().add(index),
                Shape::Pairs => holder.elements().cast::<S>().add(2 * index),
                _ => holder.elements().cast::<S>().add(index),
            }
        }
    }

    fn get(&self, holder: Object, index: usize) -> Option<Object> {
        // SAFETY: the holder is current, and each branch reads it by its own shape. The marker only reads, so a plain
        // read is no race.
        unsafe {
            if matches!((shape_of(holder), index), (Shape::Weak, 0) | (Shape::Ephemeron, _)) {
                return self.unpack(self.mutator().load_weak(self.slot(holder, index)));
            } else if shape_of(holder) != Shape::Owner {
                return self.unpack(self.slot(holder, index).read());
            }
            let word = (&(*holder.body().cast::<Owned>()).references)[index];
            (word != 0).then(|| Object::from_address(word as usize))
        }
    }

    /// An owner grows to hold `index`.
    fn set(&self, holder: Object, index: usize, target: Option<Object>) {
        // SAFETY: the holder and the target are current, and an owner is logged before its vector is borrowed.
        unsafe {
            if shape_of(holder) != Shape::Owner {
                return self.mutator().store(self.slot(holder, index), self.pack(target));
            }
            self.mutator().log_object(holder);
            let references = &mut (*holder.body().cast::<Owned>()).references;
            references.resize(references.len().max(index + 1), 0);
            references[index] = target.map_or(0, |target| target.address() as u64);
        }
    }

    /// A complete tree of nodes, whose ids count up from `id` as in a binary heap. It never collects.
    fn tree(&self, depth: u32, id: u64) -> Object {
        let children = [0, 1].map(|side| (depth > 0).then(|| self.tree(depth - 1, 2 * id + side)));
        let node = self.make(Shape::Node, 0, id);
        // SAFETY: the node is new.
        unsafe { node.body().add(8).cast::<[S; 2]>().write(children.map(|child| self.pack(child))) };
        node
    }

    /// Whether `node` is what `tree` made.
    fn is_tree(&self, node: Option<Object>, depth: u32, id: u64) -> bool {
        let has_child = |node, side| match depth {
            0 => self.get(node, side).is_none(),
            _ => self.is_tree(self.get(node, side), depth - 1, 2 * id + side as u64),
        };
        node.is_some_and(|node| id_of(node) == id && has_child(node, 0) && has_child(node, 1))
    }

    /// Puts a new object with at least one slot at the head of the list in root 0. It never collects.
    fn push(&mut self, shape: Shape, length: usize, id: u64) {
        let object = self.make(shape, length, id);
        self.set(object, 0, self.root(0));
        self.set_root(0, Some(object));
    }

    /// Makes room first.
    fn try_push(&mut self, shape: Shape, length: usize, id: u64) -> Result<(), gleaner_precise::OutOfMemory> {
        self.mutator_mut().reserve(Test::<S>::info(shape).size_for(length).unwrap())?;
        self.push(shape, length, id);
        Ok(())
    }

    /// The ids of the list in root 0.
    fn list(&self) -> Vec<u64> {
        std::iter::successors(self.root(0), |&object| self.get(object, 0)).map(id_of).collect()
    }
}

impl<S: Width> Program<S> for Mutator<Test<S>> {
    fn mutator(&self) -> &Self {
        self
    }
    fn mutator_mut(&mut self) -> &mut Self {
        self
    }
}
