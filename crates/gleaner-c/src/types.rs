//! From a `gleaner_layout` to a [`TypeInfo`].
//!
//! The first 64 slots of a bitmap go into the `TypeInfo`, so the collector follows them with no call. Any
//! others are reported from a list of offsets, before the layout's own callback runs.

use std::ffi::{CStr, CString, c_char, c_void};
use std::mem::offset_of;
use std::ptr::{self, NonNull};

use gleaner_precise::{Bytes, Object, Slot, Slots, TypeInfo, Visit};

use crate::error::{Result, Status, check_flags, required};
use crate::growable::Growable;

const WEAK: u64 = 1;
const EPHEMERON: u64 = 2;
const LOGGED: u64 = 4;

/// The limit on a layout's two sizes. With `INLINE_LENGTHS`, it keeps the header's sums from overflowing.
const LARGEST: Bytes = Bytes::gib(1);
const INLINE_LENGTHS: usize = 1 << 20;

type Trace = unsafe extern "C" fn(*mut u8, &CVisit, &mut Slots<'_>);
type Destroy = unsafe extern "C" fn(*mut u8);

#[repr(C)]
struct CVisit {
    start: usize,
    end: usize,
    in_pause: bool,
}

/// A `gleaner_layout`.
#[repr(C)]
pub(crate) struct Layout {
    name: *const c_char,
    flags: u64,
    body: Part,
    element: Part,
    trace: Option<Trace>,
    destroy: Option<Destroy>,
    data: *mut c_void,
}

// SAFETY: every field is a word that may be zero.
unsafe impl Growable for Layout {
    const NAME: &str = "gleaner_layout";
}

/// The fixed part of an object, or one element.
#[repr(C)]
struct Part {
    size: usize,
    references: u64,
    long_references: *const u64,
}

/// Where the references of a [`Part`] are.
struct References {
    /// A bitmap of the first 64 slots after the object's header.
    near: u64,
    /// The other slots, as byte offsets from the start of the part.
    far: Vec<usize>,
}

impl Part {
    /// `header` is the number of bytes at the start that are the collector's.
    ///
    /// # Safety
    /// A long bitmap must have a word for every 64 slots of `size`, rounded up.
    unsafe fn references(&self, what: &str, header: usize, slot: usize) -> Checked<References> {
        if self.size > LARGEST.get() {
            return Err(format!("the {what} has {} bytes, and the most is {LARGEST}", self.size));
        }
        let words = match (self.long_references.is_null(), self.references) {
            (true, _) => std::slice::from_ref(&self.references),
            // SAFETY: the pointer is not null, and this is the length that `# Safety` requires of it.
            (false, 0) => unsafe {
                std::slice::from_raw_parts(self.long_references, (self.size / slot).div_ceil(64))
            },
            (false, _) => return Err(format!("the {what} has both a short and a long bitmap: give one")),
        };
        let mut found = References { near: 0, far: Vec::new() };
        for index in (0..words.len() * 64).filter(|index| words[index / 64] >> (index % 64) & 1 != 0) {
            let offset = index * slot;
            if offset < header {
                return Err(format!("bit {index} names offset {offset}, in the {header}-byte header"));
            } else if offset + slot > self.size {
                return Err(format!(
                    "bit {index} names a {slot}-byte slot at offset {offset}, outside the {what} of {} bytes",
                    self.size
                ));
            }
            match (offset - header) / slot {
                near @ 0..64 => found.near |= 1 << near,
                _ => found.far.push(offset),
            }
        }
        Ok(found)
    }
}

/// The error says what is wrong with a layout.
type Checked<T> = std::result::Result<T, String>;

/// The public fields of a `gleaner_type`, followed by private ones.
#[repr(C)]
pub(crate) struct Type {
    data: *mut c_void,
    c_name: *const c_char,
    pub(crate) size: usize,
    pub(crate) element_size: usize,
    inline_size: usize,
    inline_lengths: usize,
    pub(crate) info: TypeInfo,
    /// Identifies the heap that it belongs to. It is only compared.
    heap: *const (),
    can_hold_table: bool,
    far: Vec<usize>,
    far_in_elements: Vec<usize>,
    trace: Option<Trace>,
    destroy: Option<Destroy>,
    /// What `c_name` and `info` borrow.
    name: CString,
}

const _: () = assert!(offset_of!(Type, info) == 6 * 8, "the header finds it just past a gleaner_type");

/// Owns a [`Type`] that objects and C point to.
pub(crate) struct OwnedType(NonNull<Type>);

// SAFETY: a type never changes, and its `data` is not used here.
unsafe impl Send for OwnedType {}

impl Drop for OwnedType {
    fn drop(&mut self) {
        // SAFETY: it came from a box, and its heap's objects are gone.
        drop(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}

impl Type {
    /// `slot` is the size of the heap's slots.
    ///
    /// # Safety
    /// Each long bitmap must have a word for every 64 slots of its part, rounded up.
    unsafe fn new(layout: &Layout, name: &str, slot: usize, heap: *const ()) -> Checked<Self> {
        let (size, element_size) = (layout.body.size, layout.element.size);
        let has_elements = element_size != 0;
        let (header, header_name) = match has_elements {
            true => (Object::ARRAY_BODY_OFFSET, "gleaner_array_header"),
            false => (Object::BODY_OFFSET, "gleaner_header"),
        };
        if size < header {
            return Err(format!("a size of {size} has no room for the {header_name}, which must come first"));
        }
        if !has_elements && !layout.element.long_references.is_null() {
            return Err("it has an element bitmap but no element_size".into());
        }
        // SAFETY: each long bitmap has a word for every 64 slots of its part, which is all that is read.
        let (body, element) = unsafe {
            (layout.body.references("object", header, slot)?, layout.element.references("element", 0, slot)?)
        };
        let has_element_slots = element.near != 0 || !element.far.is_empty();
        if has_element_slots && !(size.is_multiple_of(8) && element_size.is_multiple_of(slot)) {
            return Err(format!(
                "elements with references must start at a multiple of 8 and measure a multiple of {slot}, but \
                 these start at {size} and measure {element_size}"
            ));
        }
        let is_custom = layout.trace.is_some() || !body.far.is_empty() || !element.far.is_empty();
        let is_logged = layout.flags & LOGGED != 0;
        if is_logged && layout.trace.is_none() {
            return Err("GLEANER_LOGGED needs a `trace` callback".into());
        }
        if is_logged && !(body.far.is_empty() && element.far.is_empty()) {
            return Err("with GLEANER_LOGGED, slots past the first 64 must be reported by `trace`".into());
        }
        let weak_slots = if layout.flags & EPHEMERON != 0 { 2 } else { (layout.flags & WEAK) as usize };
        if weak_slots > 0 && (has_elements || is_custom) {
            return Err("a weak type may have no elements, no `trace` and no slot past the first 64".into());
        }
        if size < header + weak_slots * slot {
            return Err(format!("a size of {size} has no room for {weak_slots} weak slot(s)"));
        }

        let name = CString::new(name).expect("it was a C string");
        // SAFETY: the bytes are on the heap, and are freed only with the `TypeInfo`.
        let text: &'static str = unsafe { &*ptr::from_ref(name.to_str().expect("it was a `str`")) };
        let mut info = TypeInfo::new(text, size - header).with_references(body.near);
        if has_elements {
            info = info.with_elements(element_size).with_element_references(element.near);
        }
        info = match weak_slots {
            2 => info.with_ephemeron(),
            1 => info.with_weak_slot(),
            _ if is_logged => info.with_logged_trace(),
            _ if is_custom => info.with_custom_trace(),
            _ => info,
        };
        if layout.destroy.is_some() {
            info = info.with_destructor();
        }
        let is_inline = layout.destroy.is_none();
        Ok(Self {
            data: layout.data,
            c_name: name.as_ptr(),
            // The inline path must arrive at the collector's size, which rounds this part up first.
            size: if has_elements { size.next_multiple_of(8) } else { size },
            element_size,
            inline_size: if is_inline && !has_elements { size } else { 0 },
            inline_lengths: if is_inline && has_elements { INLINE_LENGTHS } else { 0 },
            info,
            heap,
            can_hold_table: body.near & 1 != 0 && weak_slots == 0,
            far: body.far,
            far_in_elements: element.far,
            trace: layout.trace,
            destroy: layout.destroy,
            name,
        })
    }

    /// # Safety
    /// `object` must be of a C heap, and not stale.
    pub(crate) unsafe fn of<'a>(object: Object) -> &'a Self {
        // SAFETY: every `TypeInfo` of such a heap is inside a `Type`, whose provenance is exposed.
        unsafe {
            let info = ptr::from_ref(object.type_info()).addr();
            &*ptr::with_exposed_provenance(info - offset_of!(Self, info))
        }
    }

    pub(crate) fn check_heap(&self, heap: *const ()) -> Result<()> {
        if ptr::eq(self.heap, heap) {
            return Ok(());
        }
        let name = self.info.name();
        Err(Status::WrongHeap.because(format_args!("type `{name}` is another heap's: define it in each")))
    }

    pub(crate) fn check_table(&self) -> Result<()> {
        if self.can_hold_table {
            return Ok(());
        }
        let name = self.info.name();
        Err(Status::BadType.because(format_args!(
            "`{name}` cannot hold a table: its first slot must be in its bitmap, and not weak"
        )))
    }

    /// # Safety
    /// `object` must have this type, `visit` must be the one that the collector gave for it, and `S` must be the
    /// heap's slot type.
    pub(crate) unsafe fn trace<S: Slot>(&self, object: Object, visit: Visit, slots: &mut Slots<'_>) {
        let (start, elements) = (object.as_ptr().as_ptr(), visit.elements);
        // SAFETY: the offsets were checked against the sizes, and the visit lies within the object.
        let mut report = |offset: usize| unsafe { S::report(start.add(offset).cast(), slots) };
        if elements.start == 0 {
            self.far.iter().for_each(|&offset| report(offset));
        }
        if !self.far_in_elements.is_empty() {
            for element in elements.clone().map(|index| self.size + index * self.element_size) {
                self.far_in_elements.iter().for_each(|&offset| report(element + offset));
            }
        }
        if let Some(trace) = self.trace {
            let visit = CVisit { start: elements.start, end: elements.end, in_pause: visit.in_pause };
            // SAFETY: the callback was registered for this type, and gets an object of it with a range of its
            // elements.
            unsafe { trace(start, &visit, slots) }
        }
    }

    /// # Safety
    /// `object` must be a dead object of this type that has not been destroyed yet.
    pub(crate) unsafe fn destroy(&self, object: Object) {
        if let Some(destroy) = self.destroy {
            // SAFETY: the callback was registered for this type, and gets each dead object of it once.
            unsafe { destroy(object.as_ptr().as_ptr()) }
        }
    }
}

impl OwnedType {
    /// Checks and copies a layout, for a heap whose slots have `slot` bytes.
    ///
    /// # Safety
    /// `layout` must be null, or `size` bytes of a `gleaner_layout` whose pointers are as the header requires.
    pub(crate) unsafe fn define(
        layout: *const Layout,
        size: usize,
        slot: usize,
        heap: *const (),
    ) -> Result<Self> {
        required(NonNull::new(layout.cast_mut()), "layout")?;
        // SAFETY: `layout` has `size` bytes of some version of the struct.
        let layout = unsafe { Layout::read(layout, size) }?;
        if layout.name.is_null() {
            return Err(Status::BadType.because("the layout has no name, which reports need"));
        }
        check_flags(layout.flags, WEAK | EPHEMERON | LOGGED, Status::BadType)?;
        // SAFETY: the name is not null, and a layout's name is a C string.
        let name = unsafe { CStr::from_ptr(layout.name) }.to_string_lossy();
        // SAFETY: `gleaner.h` requires a layout's long bitmaps to cover their parts.
        let defined = unsafe { Type::new(&layout, &name, slot, heap) }
            .map_err(|problem| Status::BadType.because(format_args!("bad type `{name}`: {problem}")))?;
        let defined = NonNull::from(Box::leak(Box::new(defined)));
        defined.expose_provenance();
        Ok(Self(defined))
    }

    pub(crate) fn as_ptr(&self) -> *mut Type {
        self.0.as_ptr()
    }
}
