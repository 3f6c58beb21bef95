//! A conservative, non-moving heap for programs that say nothing about their pointers.
//!
//! This crate is internal to Gleaner: programs reach it through `libgc.so.1`. There is at most one
//! [`Heap`] in a process, because it owns a signal and a thread-local word.
//!
//! **Memory** is one reservation of 16 KiB *blocks*. A *slab* is a row of blocks that holds either equal
//! *cells* of one [`Kind`] or one large object. Two side bitmaps have a bit for each cell: *allocated*,
//! and during a collection *unreached*, which starts as a copy of the first. Marking clears unreached
//! bits, so one test rejects both a marked object and a stale pointer to a free cell.
//!
//! **Allocation** bumps through a *run* of free cells in a slab that the thread owns. Nothing is swept
//! into free lists: reclaiming is one AND for 64 cells, and dead objects are never touched.
//!
//! **A collection** stops threads by signal, at any instruction, and marks. Finalizers are ordered and
//! memory is reclaimed after the restart, under the lock. That is sound because those steps act only on
//! unreached cells, which no running thread can name.

mod alloc;
mod block;
mod collect;
mod debug;
mod dump;
mod heap;
mod host;
mod inspect;
mod kind;
mod lock;
mod map;
mod mark;
mod policy;
mod sweep;
mod weak;
mod world;

pub use alloc::allocate_quickly;
pub use block::Object;
pub use debug::{DEBUG_HEADER, Site};
pub use heap::{Heap, Locked, Setup, StartError, Usage};
pub use host::{Host, Notice, Toggle, Tuning};
pub use kind::{DescribeProc, DisclaimProc, Kind, MarkProc};
pub use lock::{Guard, lock};
pub use mark::{Descriptor, MarkContext};
pub use weak::{Finalizer, FinalizerProc, LinkError, Order, Strength};
pub use world::Thread;
