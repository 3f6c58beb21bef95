//! The static description of each allocated type, built at compile time.

use std::any::{TypeId, type_name};
use std::marker::PhantomData;
use std::{mem, ptr};

use gleaner_precise::{Object as RawObject, Slots, TypeInfo, Visit};

use crate::object::{Object, Pointee, Unsize};
use crate::trace::{Leaf, Trace, Tracer, Walk};

/// A type's name is not known at compile time, so the runtime asks the descriptor for it.
const NAME: &str = "a Rust value";

/// What this crate knows of a type beyond its [`TypeInfo`], whose data points here.
pub(crate) struct Descriptor {
    pub(crate) name: fn() -> &'static str,
    pub(crate) trace: unsafe fn(RawObject, Visit, &mut Slots<'_>),
    pub(crate) destroy: unsafe fn(RawObject),
    /// Of the type under the brand `'static`.
    concrete: TypeId,
    /// The trait object that it was allocated as, or `concrete` again.
    declared: TypeId,
    /// For a trait object `D`, a `fn(*mut T) -> *mut D`.
    unsize: *const (),
}

impl Descriptor {
    /// # Safety
    /// `info` was made by this module.
    #[inline(always)]
    pub(crate) unsafe fn of(info: &'static TypeInfo) -> &'static Self {
        // SAFETY: `describe` set the data to a `&'static Descriptor`.
        unsafe { &*info.data().cast() }
    }

    #[inline(always)]
    pub(crate) fn is(&self, id: TypeId) -> bool {
        self.concrete == id || self.declared == id
    }

    /// # Safety
    /// This describes a value allocated as the trait object `D`.
    #[inline(always)]
    pub(crate) unsafe fn unsize<D: ?Sized>(&self, value: *mut ()) -> *mut D {
        // SAFETY: the function differs only in the target of a thin pointer, which its ABI ignores.
        unsafe { mem::transmute::<*const (), fn(*mut ()) -> *mut D>(self.unsize)(value) }
    }

    const fn new<'m, T: ?Sized + Object<'m>>(trace: unsafe fn(RawObject, Visit, &mut Slots<'_>)) -> Self {
        let id = TypeId::of::<T::Of<'static>>();
        Self {
            name: type_name::<T>,
            trace,
            destroy: destroy::<T>,
            concrete: id,
            declared: id,
            unsize: ptr::null(),
        }
    }
}

/// The type information for objects that hold a `T`, or a slice of them.
pub(crate) struct InfoOf<'m, T>(PhantomData<&'m T>);

impl<'m, T: Trace<'m>> InfoOf<'m, T> {
    pub(crate) const VALUE: &'static TypeInfo =
        &describe::<T>(Form::Value, &Descriptor::new::<T>(trace_value::<T>));
    pub(crate) const SLICE: &'static TypeInfo =
        &describe::<T>(Form::Slice, &Descriptor::new::<[T]>(trace_elements::<T>));
}

/// The type information for strings.
pub(crate) const STR_INFO: &TypeInfo =
    &describe::<u8>(Form::Slice, &Descriptor::new::<str>(trace_elements::<u8>));

/// What the objects behind weak references and ephemerons are to a downcast: a type that no one can name.
struct WeakCell;

const WEAK_DESCRIPTOR: &Descriptor = &Descriptor {
    name: || "gleaner::Weak",
    ..Descriptor::new::<Leaf<WeakCell>>(trace_value::<Leaf<WeakCell>>)
};

/// The type information for a weak reference's object.
pub(crate) const WEAK_INFO: &TypeInfo =
    &TypeInfo::new(NAME, size_of::<u64>()).with_weak_slot().with_data(ptr::from_ref(WEAK_DESCRIPTOR).cast());

/// The type information for an ephemeron's object, whose second word is a slot if the value `refers`.
pub(crate) const fn ephemeron_info(size: usize, refers: bool) -> TypeInfo {
    const DESCRIPTOR: &Descriptor = &Descriptor { name: || "gleaner::Ephemeron", ..*WEAK_DESCRIPTOR };
    let info = TypeInfo::new(NAME, size).with_data(ptr::from_ref(DESCRIPTOR).cast());
    if refers { info.with_ephemeron() } else { info.with_weak_slot() }
}

/// The type information for a `T` allocated as the trait object `D`.
pub(crate) struct DynInfoOf<'m, T, D: ?Sized>(PhantomData<(&'m T, &'m D)>);

impl<'m, T: Trace<'m>, D: ?Sized + Object<'m> + Unsize<T>> DynInfoOf<'m, T, D> {
    const DESCRIPTOR: &'static Descriptor = &Descriptor {
        declared: TypeId::of::<D::Of<'static>>(),
        unsize: D::unsize as *const (),
        ..Descriptor::new::<T>(trace_value::<T>)
    };
    pub(crate) const VALUE: &'static TypeInfo = &describe::<T>(Form::Value, Self::DESCRIPTOR);
}

#[derive(Clone, Copy)]
enum Form {
    Value,
    Slice,
}

const fn describe<'m, T: Trace<'m>>(form: Form, descriptor: &'static Descriptor) -> TypeInfo {
    assert!(
        align_of::<T>() <= align_of::<u64>(),
        "objects are aligned to 8 bytes: put a value that needs more, such as a `u128`, in a `Box`"
    );
    let info = match form {
        Form::Value => TypeInfo::new(NAME, size_of::<T>()),
        Form::Slice => TypeInfo::new(NAME, 0).with_elements(size_of::<T>()),
    };
    let info = match (T::SHAPE.walk, form) {
        (Walk::Bitmap(0), _) => info,
        (Walk::Bitmap(bitmap), Form::Value) => info.with_references(bitmap),
        (Walk::Bitmap(bitmap), Form::Slice) => info.with_element_references(bitmap),
        (Walk::Custom, _) => info.with_custom_trace(),
        (Walk::Logged, _) => info.with_logged_trace(),
    };
    let info = info.with_data(ptr::from_ref(descriptor).cast());
    if mem::needs_drop::<T>() { info.with_destructor() } else { info }
}

/// # Safety
/// `value` is part of the object of a visit that is `in_pause` or not.
#[inline(always)]
unsafe fn walk<'m, T: Trace<'m>>(value: *mut T, in_pause: bool, tracer: &mut Tracer<'_, '_>) {
    // SAFETY: in a pause no mutator holds a reference and one worker visits the value. Outside one, the
    // only unique references are a `Lock`'s, whose object is never traced while it is written.
    unsafe { if in_pause { T::update(&mut *value, tracer) } else { T::trace(&*value, tracer) } }
}

unsafe fn trace_value<'m, T: Trace<'m>>(object: RawObject, visit: Visit, slots: &mut Slots<'_>) {
    // SAFETY: the collector passes an object of this descriptor.
    unsafe { walk(T::locate(object.as_ptr()), visit.in_pause, &mut Tracer::new(slots)) }
}

unsafe fn trace_elements<'m, T: Trace<'m>>(object: RawObject, visit: Visit, slots: &mut Slots<'_>) {
    let mut tracer = Tracer::new(slots);
    // SAFETY: the collector passes an object of this descriptor, and indices within its length.
    unsafe {
        let first = <[T]>::locate(object.as_ptr()).cast::<T>();
        visit.elements.for_each(|index| walk(first.add(index), visit.in_pause, &mut tracer));
    }
}

unsafe fn destroy<T: ?Sized + Pointee>(object: RawObject) {
    // SAFETY: the collector passes each dead object once. Its references are stale, but no `Drop` can
    // see them: only `'static` values implement it.
    unsafe { T::locate(object.as_ptr()).drop_in_place() }
}
