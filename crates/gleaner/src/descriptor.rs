//! The static description of each allocated type, built at compile time.
//!
//! An object's header leads to a [`TypeInfo`], which tells the precise heap the object's size and where its references
//! are. The `TypeInfo` in turn points to a [`Descriptor`], which holds what only this crate needs: the functions that
//! trace, measure and drop the value, and the type ids that a downcast compares. Both are constants, so a type needs no
//! registration and allocation looks nothing up.
//!
//! Invariant: every object that the program can reach has a `TypeInfo` that was made in this module.
//!
//! A type's `Shape` becomes a bitmap of references whenever it can. The collector then scans the object with the same
//! loop as for a C type. Calling `Trace` for every object would be simpler, but would cost an indirect call each time.

use std::any::{TypeId, type_name};
use std::marker::PhantomData;
use std::ptr::NonNull;
use std::{mem, ptr};

use gleaner_precise::{Object as RawObject, Owned, Slots, TypeInfo, Visit};

use crate::WithTail;
use crate::layout::Layout;
use crate::object::{Object, Pointee, Unsize};
use crate::trace::{Leaf, Meter, Occasion, Trace, Tracer, Walk};

/// A type's name is not known at compile time, so the runtime asks the descriptor for it.
const NAME: &str = "a Rust value";

/// What this crate knows of a type beyond its [`TypeInfo`]. The `TypeInfo`'s data pointer points here.
pub(crate) struct Descriptor {
    pub(crate) name: fn() -> &'static str,
    pub(crate) trace: unsafe fn(RawObject, Visit, &mut Slots<'_>),
    /// Returns what a dead object was counted as owning outside the heap.
    pub(crate) owned: unsafe fn(RawObject) -> Owned,
    pub(crate) destroy: unsafe fn(RawObject),
    /// Whether tracing skips the value altogether.
    pub(crate) is_leaf: bool,
    /// The id of the allocated type, with `'static` for its brand.
    concrete: TypeId,
    /// The id of the trait object that the value was allocated as, or `concrete` if there is none.
    declared: TypeId,
    /// For a trait object `D`, a `fn(NonNull<u8>) -> *mut D` that finds the value from the object's header.
    locate: *const (),
}

impl Descriptor {
    /// # Safety
    /// `info` was made by this module.
    #[inline(always)]
    pub(crate) unsafe fn of(info: &'static TypeInfo) -> &'static Self {
        // SAFETY: this module sets the data to a `&'static Descriptor`.
        unsafe { &*info.data().cast() }
    }

    #[inline(always)]
    pub(crate) fn is(&self, id: TypeId) -> bool {
        self.concrete == id || self.declared == id
    }

    /// # Safety
    /// This describes a value allocated as the trait object `D`.
    #[inline(always)]
    pub(crate) unsafe fn locate<D: ?Sized>(&self, header: NonNull<u8>) -> *mut D {
        // SAFETY: `DynInfoOf` stored a function of this type.
        unsafe { mem::transmute::<*const (), fn(NonNull<u8>) -> *mut D>(self.locate)(header) }
    }

    /// The descriptor of objects that are stored as a `B`, and that the program sees as an `O`.
    const fn new<'m, B: ?Sized + Body, O: ?Sized + Object<'m>>() -> Self {
        let id = TypeId::of::<O::Of<'static>>();
        Self {
            name: type_name::<O>,
            trace: trace::<B>,
            owned: owned::<B>,
            destroy: destroy::<B>,
            is_leaf: B::IS_LEAF,
            concrete: id,
            declared: id,
            locate: ptr::null(),
        }
    }
}

/// The type information for objects that hold a `T`.
pub(crate) struct InfoOf<'m, T>(PhantomData<&'m T>);

impl<'m, T: Trace<'m>> InfoOf<'m, T> {
    pub(crate) const VALUE: &'static TypeInfo = &describe_value::<T>(&Descriptor::new::<Value<'m, T>, T>());
    pub(crate) const SLICE: &'static TypeInfo = ArrayInfoOf::<(), T, [T]>::INFO;
}

/// The type information for objects that hold an `H` and then elements of type `E`, and are seen as an `O`.
pub(crate) struct ArrayInfoOf<'m, H, E, O: ?Sized>(PhantomData<(&'m (H, E), &'m O)>);

impl<'m, H: Trace<'m>, E: Trace<'m>, O: ?Sized + Object<'m>> ArrayInfoOf<'m, H, E, O> {
    pub(crate) const INFO: &'static TypeInfo =
        &describe_array::<H, E>(&Descriptor::new::<Array<'m, H, E>, O>());
}

/// The type information for strings.
pub(crate) const STR_INFO: &TypeInfo = ArrayInfoOf::<(), u8, str>::INFO;

/// The type that a downcast finds in the object behind a weak reference or an ephemeron. No user can name it, so such a
/// downcast always fails.
struct WeakCell;

const WEAK_DESCRIPTOR: &Descriptor = &Descriptor {
    name: || "gleaner::Weak",
    ..Descriptor::new::<Value<'_, Leaf<WeakCell>>, Leaf<WeakCell>>()
};

/// The type information for a weak reference's object.
pub(crate) const fn weak_info(is_long: bool) -> TypeInfo {
    let info = TypeInfo::new(NAME, size_of::<u64>()).with_weak_slot();
    (if is_long { info.with_long_weakness() } else { info }).with_data(ptr::from_ref(WEAK_DESCRIPTOR).cast())
}

/// The type information for an ephemeron's object, whose second word is a slot if the value `refers`.
pub(crate) const fn ephemeron_info(size: usize, refers: bool, is_long: bool) -> TypeInfo {
    const DESCRIPTOR: &Descriptor = &Descriptor { name: || "gleaner::Ephemeron", ..*WEAK_DESCRIPTOR };
    let info = TypeInfo::new(NAME, size).with_data(ptr::from_ref(DESCRIPTOR).cast());
    let info = if refers { info.with_ephemeron() } else { info.with_weak_slot() };
    if is_long { info.with_long_weakness() } else { info }
}

/// The type information for a `T` allocated as the trait object `D`.
pub(crate) struct DynInfoOf<'m, T, D: ?Sized>(PhantomData<(&'m T, &'m D)>);

impl<'m, T: Trace<'m>, D: ?Sized + Object<'m> + Unsize<T>> DynInfoOf<'m, T, D> {
    const DESCRIPTOR: &'static Descriptor = &Descriptor {
        declared: TypeId::of::<D::Of<'static>>(),
        locate: Self::locate as *const (),
        ..Descriptor::new::<Value<'m, T>, T>()
    };
    pub(crate) const VALUE: &'static TypeInfo = &describe_value::<T>(Self::DESCRIPTOR);

    fn locate(header: NonNull<u8>) -> *mut D {
        D::unsize(Layout::value::<T>().start(header).cast())
    }
}

const fn describe_value<'m, T: Trace<'m>>(descriptor: &'static Descriptor) -> TypeInfo {
    let layout = Layout::value::<T>();
    let info = TypeInfo::new(NAME, layout.body_size(size_of::<T>()));
    let info = match T::SHAPE.walk {
        Walk::Logged => info.with_logged_trace(),
        Walk::Bitmap(bitmap) if !layout.is_overaligned() => info.with_references(bitmap),
        _ => info.with_custom_trace(),
    };
    finish(info, descriptor, mem::needs_drop::<T>())
}

const fn describe_array<'m, H: Trace<'m>, E: Trace<'m>>(descriptor: &'static Descriptor) -> TypeInfo {
    let layout = WithTail::<H, [E]>::LAYOUT;
    let info =
        TypeInfo::new(NAME, layout.body_size(WithTail::<H, [E]>::TAIL_OFFSET)).with_elements(size_of::<E>());
    let info = match (H::SHAPE.walk, E::SHAPE.walk) {
        // An overaligned array slides within its object after a move, so one worker must visit all of it. Only a logged
        // array is never split between workers.
        _ if layout.is_overaligned() => info.with_logged_trace(),
        (Walk::Logged, _) | (_, Walk::Logged) => info.with_logged_trace(),
        (Walk::Bitmap(head), Walk::Bitmap(element)) => {
            info.with_references(head).with_element_references(element)
        }
        _ => info.with_custom_trace(),
    };
    finish(info, descriptor, mem::needs_drop::<(H, E)>())
}

const fn finish(info: TypeInfo, descriptor: &'static Descriptor, needs_drop: bool) -> TypeInfo {
    let info = info.with_data(ptr::from_ref(descriptor).cast());
    if needs_drop { info.with_destructor() } else { info }
}

/// One of the two ways in which an object holds its value.
trait Body {
    type Stored: ?Sized + Pointee;
    const LAYOUT: Layout;
    const IS_LEAF: bool;

    /// # Safety
    /// `stored` is the value of the object that the collector is visiting with `visit`.
    unsafe fn walk(stored: *mut Self::Stored, visit: Visit, tracer: &mut Tracer<'_, '_>);
    fn size(stored: *mut Self::Stored) -> usize;
    fn measure(stored: &Self::Stored, meter: &mut Meter);
}

struct Value<'m, T>(PhantomData<&'m T>);

impl<'m, T: Trace<'m>> Body for Value<'m, T> {
    type Stored = T;
    const LAYOUT: Layout = Layout::value::<T>();
    const IS_LEAF: bool = T::SHAPE.is_leaf();

    #[inline(always)]
    unsafe fn walk(value: *mut T, visit: Visit, tracer: &mut Tracer<'_, '_>) {
        // SAFETY: `value` is the whole of the visited object, and `in_pause` comes from that visit.
        unsafe { walk(value, visit.in_pause, tracer) }
    }

    fn size(_: *mut T) -> usize {
        size_of::<T>()
    }

    fn measure(value: &T, meter: &mut Meter) {
        meter.visit(value);
    }
}

struct Array<'m, H, E>(PhantomData<&'m (H, E)>);

impl<'m, H: Trace<'m>, E: Trace<'m>> Body for Array<'m, H, E> {
    type Stored = WithTail<H, [E]>;
    const LAYOUT: Layout = Self::Stored::LAYOUT;
    const IS_LEAF: bool = H::SHAPE.is_leaf() && E::SHAPE.is_leaf();

    #[inline(always)]
    unsafe fn walk(array: *mut Self::Stored, visit: Visit, tracer: &mut Tracer<'_, '_>) {
        // SAFETY: the head belongs to the visit that starts at 0, and the indices are within the length.
        unsafe {
            if visit.elements.start == 0 {
                walk(array.cast::<H>(), visit.in_pause, tracer);
            }
            let first = array.byte_add(Self::Stored::TAIL_OFFSET).cast::<E>();
            visit.elements.for_each(|index| walk(first.add(index), visit.in_pause, tracer));
        }
    }

    fn size(array: *mut Self::Stored) -> usize {
        Self::Stored::TAIL_OFFSET + size_of::<E>() * (array as *mut [E]).len()
    }

    fn measure(array: &Self::Stored, meter: &mut Meter) {
        meter.visit(&array.head);
        meter.visit_all(array.tail.iter());
    }
}

/// # Safety
/// `value` is part of the object that the collector is visiting, and `in_pause` is true only during a pause.
#[inline(always)]
unsafe fn walk<'m, T: Trace<'m>>(value: *mut T, in_pause: bool, tracer: &mut Tracer<'_, '_>) {
    // A leaf must not be borrowed uniquely: it may be pinned, and so in use even during a pause.
    if !T::SHAPE.is_leaf() {
        // SAFETY: in a pause, no mutator holds a reference and only one worker visits the value. Outside a pause, only
        // a `Lock` lends out unique references, and its object is never traced while it is being written.
        unsafe { if in_pause { T::update(&mut *value, tracer) } else { T::trace(&*value, tracer) } }
    }
}

/// Returns the object's value, after realigning it if the object has moved.
///
/// # Safety
/// The object is stored as a `B`. If it has just moved, nothing else is using it.
#[inline(always)]
unsafe fn realigned<B: ?Sized + Body>(object: RawObject) -> *mut B::Stored {
    // SAFETY: the object is stored as a `B`, so it has `B`'s layout. The value slides only if the object has just
    // moved, and then nothing else is using it.
    unsafe {
        let stored = B::Stored::locate(object.as_ptr());
        B::LAYOUT.realign(object.as_ptr(), B::size(stored));
        stored
    }
}

unsafe fn trace<B: ?Sized + Body>(object: RawObject, visit: Visit, slots: &mut Slots<'_>) {
    // SAFETY: the collector passes an object of this descriptor, which is stored as a `B`. The worker that moves an
    // object visits it before any other thread can.
    unsafe { B::walk(realigned::<B>(object), visit, &mut Tracer::new(slots)) }
}

unsafe fn owned<B: ?Sized + Body>(object: RawObject) -> Owned {
    // SAFETY: the collector passes a dead object of this descriptor, or a copy that only this thread has.
    Meter::total(Occasion::Destruction, |meter| B::measure(unsafe { &*realigned::<B>(object) }, meter))
}

unsafe fn destroy<B: ?Sized + Body>(object: RawObject) {
    // SAFETY: the collector passes each dead object once. Its references are stale, but no destructor follows them: a
    // derived type cannot implement `Drop`, and rule 6 of `Trace` forbids it to the others.
    unsafe { realigned::<B>(object).drop_in_place() }
}
