//! A parallel, generational, compacting garbage collector that a language runtime can use without
//! writing `unsafe`.
//!
//! ```
//! use gleaner::{Field, Gc, Heap, Options, Trace};
//!
//! #[derive(Trace)]
//! struct Node<'m> {
//!     value: u64,
//!     next: Field<Option<Gc<'m, Node<'m>>>>,
//! }
//!
//! fn main() -> Result<(), Box<dyn std::error::Error>> {
//!     Heap::new(Options::new())?.attach(|m| {
//!         let kept = m.root(m.alloc(Node { value: 0, next: Field::new(None) }));
//!         for value in 1..=1_000_000 {
//!             let first = *kept.get(m);
//!             let second = m.alloc(Node { value, next: Field::new(Some(first)) });
//!             first.next.set(m, Some(second)); // A cycle. The last one is now garbage.
//!             m.safepoint()?; // May collect: using `first` below would not compile.
//!         }
//!         assert_eq!(kept.get(m).next.get().unwrap().value, 1_000_000);
//!         Ok(())
//!     })?
//! }
//! ```
//!
//! A [`Gc<'m, T>`](Gc) borrows from the thread's [`Mutator`], and whatever may collect takes
//! `&mut Mutator`. So when objects move, the only references left are those that the collector knows of.
//!
//! | To | Use |
//! |---|---|
//! | put a type in the heap | [`#[derive(Trace)]`](trait@Trace), with a [`Leaf`] around foreign types |
//! | change an object | [`Field`] for a [packed](trait@Pack) value, [`Lock`] for anything else |
//! | keep references across a safepoint | [`Root`] for any value, [`Handle`] for a short-lived one |
//! | hold a script's values | [`NanBox`], [`GcVec`], [`GcMap`], `Gc<str>`, `Gc<[T]>`, [`WithTail`], [`gc_dyn!`] |
//! | use an object as a key, or print which it is | [`ByIdentity`], [`TraceKeys`], [`Gc::id`] |
//! | refer without keeping alive | [`Weak`], [`WeakMap`], [`InternTable`], [`Ephemeron`] |
//! | clean up | a [`Leaf`]'s `Drop`, or a [`FinalizationQueue`] to get the object back |
//! | limit a script's memory | [`Heap::set_memory_limit`] |
//! | do I/O on an object | [`Pinned`], [`PinnedBuffer`] |
//! | use threads | [`Heap::new_shared`], or [`Heap::new_movable`] for one thread at a time |
//!
//! The features `hashbrown`, `indexmap` and `smallvec` make those crates' containers `Trace`.

// The modules form layers, and none imports one from a later line:
//
// 1. Describing values: `layout`, `pack`, `trace`, `tail`, `object`, `descriptor`, `sharing`.
// 2. Serving the precise heap: `root_registry`, `handle_slab`, `runtime`, `running`, `reserved`, `slow_paths`.
// 3. The core of the interface: `mutator`, `gc`, `alloc`, `seqlock`, `field`, `heap`.
// 4. What is built on that: roots, handles, locks, pins, collections, weak references and the rest.

// The derives name this crate by its full path.
extern crate self as gleaner;

mod alloc;
mod collections;
mod descriptor;
mod dyn_box;
mod dyn_object;
mod field;
mod gc;
mod handle;
mod handle_slab;
mod heap;
mod identity;
mod interior;
mod layout;
mod lock;
mod mutator;
mod nan_box;
mod object;
mod pack;
mod pin;
mod profile;
mod reserved;
mod root;
mod root_registry;
mod running;
mod runtime;
mod seqlock;
mod sharing;
mod slow_paths;
mod tail;
mod trace;
mod weak;

pub use collections::{GcMap, GcVec, Key};
pub use dyn_box::DynBox;
pub use field::Field;
pub use gc::{Erased, Gc};
pub use gleaner_derive::{Pack, Trace};
pub use gleaner_precise::{
    Bytes, External, Full, HeapError, OptionError, Options, OutOfMemory, Request, observe,
};
pub use handle::Handle;
pub use heap::{AlreadyAttached, Heap};
pub use identity::{ByIdentity, ObjectId};
pub use interior::Interior;
pub use lock::{Lock, ReadGuard, WriteGuard};
pub use mutator::Mutator;
pub use nan_box::{NanBox, Unboxed};
pub use object::{Object, Unsize};
pub use pack::Pack;
pub use pin::{Pinned, PinnedBuffer};
pub use root::Root;
pub use sharing::{Admits, Movable, Shared, Sharing, Single};
pub use tail::WithTail;
pub use trace::{At, Leaf, Meter, Trace, TraceKeys, Tracer};
pub use weak::{Ephemeron, FinalizationQueue, InternTable, Weak, WeakMap};

/// What the macros expand to. It may change in any release.
#[doc(hidden)]
pub mod __private {
    pub use core::mem::offset_of;

    pub use gleaner_precise::CyclePoint;

    pub use crate::dyn_object::locate_dyn;
    pub use crate::object::Pointee;
    pub use crate::pack::{Encoding, OneWord, Packed, Tag, Variant, Width};
    pub use crate::trace::misuse::{
        Innocent, LeafMember, Member, Misuse, Probe, Walks, first as first_misuse,
    };
    pub use crate::trace::{Shape, TracedTypesMustLeaveDropToALeafField};
}
