//! How a type tells the collector where its references are, and what it owns.
//!
//! A type says where its references are in two ways. Its [`Shape`] is a constant, and for most types it is a bitmap of
//! the words that hold references, or *slots*. The collector scans such an object without calling this crate. The rest,
//! such as enums and containers, are walked by their [`Trace`] functions, which pass each slot to a [`Tracer`]. A third
//! function tells a [`Meter`] how much memory the value owns outside the heap.
//!
//! There are two walks, because the collector works both beside the program and in pauses. `trace` takes `&Self`, and
//! only reads slots while mutators may be running. `update` takes `&mut Self`, and lets a pause rewrite the slots of
//! objects that have moved. A single walk through `&Self` would have to write through a shared reference.
//!
//! Invariant: both walks report every slot, at the address where it lies, and a slot never changes without the
//! collector's knowledge. A `Field` has a write barrier, a `Lock` logs its object, and no other cell may hold a `Gc`.
//!
//! This module implements `Trace` for the types of other crates. This crate's own types do so where they are defined.

mod containers;
mod leaves;
mod maps;
mod meter;
pub(crate) mod misuse;
mod optional_crates;
mod shape;
mod tracer;

pub use leaves::Leaf;
pub(crate) use leaves::leaves;
pub use maps::TraceKeys;
pub use meter::Meter;
pub(crate) use meter::Occasion;
pub use shape::Shape;
pub(crate) use shape::Walk;
pub use tracer::Tracer;

/// A walk recurses through at most this many containers, so that it cannot overflow the stack. Deeper parts are put in
/// a list and walked afterwards.
const MOST_DEPTH: u32 = 32;

/// A type that can live in the heap or in a root. Derive it.
///
/// `'m` is the *brand*: the lifetime of every [`Gc`](crate::Gc) in the type, and the only lifetime that
/// it may have. Every field must be `Trace` too, which covers numbers, strings, tuples, arrays and the
/// standard containers. A type parameter must be `Trace` unless it is declared `'static`. A derived type cannot
/// implement `Drop`, which could see dead objects. So one that nests through a `Box` or a `Vec` is dropped by
/// recursion, on a mutator's stack: if a script chooses the depth, nest through a `Gc` instead.
///
/// For what holds no `Gc`, wrap its type in a [`Leaf`] or mark the field `#[trace(leaf)]`. On a whole type, that
/// attribute asks nothing of the fields and allows `Drop`.
///
/// ```
/// use gleaner::{Gc, Leaf, Trace};
///
/// #[derive(Trace)]
/// enum Port<'m> {
///     Text { source: Gc<'m, str>, position: usize },
///     File(Leaf<std::fs::File>),
///     Socket(#[trace(leaf)] std::net::TcpStream),
///     Joined(Vec<Port<'m>>),
/// }
/// ```
///
/// # Safety
/// A container of your own, or of another crate, may need an implementation by hand. It must keep these rules.
///
/// 1. `At<'a>` is `Self` with `'m` replaced by `'a`, and nothing else changed.
/// 2. `trace` passes each part that may hold a `Gc` to [`Tracer::visit`], and `update` passes the same parts to
///    [`Tracer::visit_mut`], each once. `measure` does likewise with the [`Meter`]. Pass a part where it lies, and
///    never a copy: it may be used after the call.
/// 3. The value alone owns those parts. None is behind an `Rc`, or any other shared pointer.
/// 4. Those parts change or move only through `&mut Self`: none is in a `Cell` or the like. `trace` reads nothing
///    that `&Self` can change. Neither it nor `update` changes or moves anything by itself.
/// 5. The three functions do not touch the object of any `Gc` or `Weak`: they do not follow, hash or compare one,
///    or ask for its identity. They use no mutator, wait for nothing and do not panic. `trace` and `update` run on
///    any thread, even if the type is not `Send`.
/// 6. Nor does the type's `Drop`, if it has one, touch such an object. It may be gone.
/// 7. `measure` gives the same result until the program next borrows the value uniquely.
///
/// A part cannot have a [`Field`](crate::Field) or one of this crate's collections inline, and the build fails if it
/// does. Keep those beside your container, in a type that derives `Trace`.
///
/// ```
/// use std::mem::MaybeUninit;
/// use gleaner::{Heap, Meter, Options, Request, Trace, Tracer};
///
/// /// Invariant: the first `len` items are initialised.
/// struct Stack<T: Copy> {
///     items: Box<[MaybeUninit<T>]>,
///     len: usize,
/// }
///
/// // SAFETY: both walks show the initialised items, in place. Only `T` has the brand.
/// unsafe impl<'m, T: Trace<'m> + Copy> Trace<'m> for Stack<T>
/// where
///     for<'a> T::At<'a>: Copy,
/// {
///     type At<'a> = Stack<T::At<'a>>;
///
///     fn trace(this: &Self, tracer: &mut Tracer<'_, '_>) {
///         this.items[..this.len].iter().for_each(|item| tracer.visit(unsafe { item.assume_init_ref() }));
///     }
///
///     fn update(this: &mut Self, tracer: &mut Tracer<'_, '_>) {
///         this.items[..this.len].iter_mut().for_each(|item| tracer.visit_mut(unsafe { item.assume_init_mut() }));
///     }
///
///     fn measure(this: &Self, meter: &mut Meter) {
///         meter.add_bytes(size_of_val(&*this.items));
///     }
/// }
///
/// Heap::new(Options::new())?.attach(|m| {
///     let items = Box::new([MaybeUninit::new(m.alloc(7)), MaybeUninit::uninit()]);
///     let stack = m.root(m.alloc(Stack { items, len: 1 }));
///     m.collect(Request::Full);
///     assert_eq!(*unsafe { stack.get(m).items[0].assume_init() }, 7);
/// })?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be traced",
    label = "the collector cannot find references in this",
    note = "derive `Trace` for it or, if it holds no `Gc`, wrap it in a `Leaf` or mark the field `#[trace(leaf)]`"
)]
pub unsafe trait Trace<'m>: Sized + 'm {
    /// `Self` with `'m` replaced by `'a`.
    type At<'a>: 'a;

    /// Whether the type mentions the brand. If not, it can hold no reference.
    #[doc(hidden)]
    const BRANDED: bool = true;

    #[doc(hidden)]
    const SHAPE: Shape = Shape::LOGGED;

    /// Why the type cannot be stored, if it cannot, for the derive to report. It does not look into derived types,
    /// since each of those has its own check.
    #[doc(hidden)]
    const MISUSE: Option<&'static str> = None;

    /// Passes each part that may hold a `Gc` to `tracer`, which only reads it. Mutators may be running.
    ///
    /// This function and the next two take no `self`, because as methods they would hide those of a `Gc`'s target.
    fn trace(this: &Self, tracer: &mut Tracer<'_, '_>);

    /// Passes the same parts to `tracer` during a pause, when the collector may rewrite their references.
    fn update(this: &mut Self, tracer: &mut Tracer<'_, '_>);

    /// Says what the value owns outside the heap. It is called only for a type that needs dropping, which by
    /// default counts as one resource of unknown size.
    #[inline(always)]
    fn measure(_this: &Self, meter: &mut Meter) {
        meter.add_resource();
    }
}

/// The stored type `S`, such as `Node<'static>`, as code under the brand `'m` sees it.
pub type At<'m, S> = <S as Trace<'static>>::At<'m>;

/// Stops a derived type from implementing `Drop`. The derive implements this trait, and so does every type with a
/// `Drop`, so a type with both fails to compile. The compiler's error quotes the name, which says what to do.
pub trait TracedTypesMustLeaveDropToALeafField {}

#[expect(drop_bounds, reason = "it is the explicit implementation that is meant, not drop glue")]
impl<T: Drop + ?Sized> TracedTypesMustLeaveDropToALeafField for T {}
