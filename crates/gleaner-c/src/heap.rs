//! Making and freeing heaps, and defining their types.

use std::any::Any;
use std::ffi::{CStr, c_char, c_void};
use std::marker::PhantomData;
use std::sync::Arc;

use gleaner_precise::{Bytes, Options, Tags};

use crate::error::{Result, Status, check_flags, free, handle, pointer, required, status};
use crate::growable::Growable;
use crate::roots::{Callback, TraceRoots};
use crate::runtime::{Encoding, HeapState, with_runtime};
use crate::types::{Layout, OwnedType, Type};

const COMPRESSED: u64 = 1;
const IGNORE_ENV: u64 = 2;

#[repr(C)]
struct HeapOptions {
    flags: u64,
    heap: usize,
    options: *const c_char,
    tags: Tags,
    trace_roots: Option<TraceRoots>,
    data: *mut c_void,
}

// SAFETY: every field is a word that may be zero.
unsafe impl Growable for HeapOptions {
    const NAME: &str = "gleaner_heap_options";
}

/// A `gleaner_heap`.
pub(crate) struct CHeap {
    /// A `gleaner_precise::Heap` of the runtime for `state.encoding`.
    precise: Box<dyn Any + Send + Sync>,
    pub(crate) state: Arc<HeapState>,
}

impl CHeap {
    pub(crate) fn precise<R: gleaner_precise::Runtime>(&self) -> &gleaner_precise::Heap<R> {
        self.precise.downcast_ref().expect("the runtime is that of the heap's encoding")
    }
}

fn check_tags(Tags { mask, test, value }: Tags, is_compressed: bool) -> Result<()> {
    let (free_bits, place) = match is_compressed {
        true => (7, "the low 3 bits of a compressed slot"),
        false => (0xFFFF << 48 | 7, "the low 3 and high 16 bits"),
    };
    let problem = if mask & !free_bits != 0 {
        format!("tag_mask {mask:#x} covers address bits: tags may use only {place}")
    } else if test & !mask != 0 {
        format!("tag_test {test:#x} has bits outside tag_mask {mask:#x}")
    } else if value & !test != 0 {
        format!("tag_value {value:#x} has bits outside tag_test {test:#x}, so no word could be a reference")
    } else {
        return Ok(());
    };
    Err(Status::BadOption.because(problem))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gleaner_heap_new_sized(given: *const HeapOptions, size: usize) -> *mut CHeap {
    handle(|| {
        // SAFETY: the header's inline wrapper passes null or the program's options, with their size.
        let given = unsafe { HeapOptions::read(given, size) }?;
        check_flags(given.flags, COMPRESSED | IGNORE_ENV, Status::BadOption)?;
        let is_compressed = given.flags & COMPRESSED != 0;
        check_tags(given.tags, is_compressed)?;

        let mut options = Options::new();
        if given.heap != 0 {
            options = options.heap(Bytes::new(given.heap));
        }
        if !given.options.is_null() {
            // SAFETY: the pointer is not null, and the header requires it to be a C string.
            options = options.apply(&unsafe { CStr::from_ptr(given.options) }.to_string_lossy())?;
        }
        if given.flags & IGNORE_ENV != 0 {
            options = options.ignore_env();
        }
        let options = options.apply_env()?;

        let state = Arc::new(HeapState {
            encoding: Encoding::new(is_compressed, given.tags),
            tags: given.tags,
            trace_roots: Callback::new(given.trace_roots, given.data),
            roots: Default::default(),
            types: Default::default(),
            threads: Default::default(),
        });
        with_runtime!(state.encoding, R => {
            let precise = gleaner_precise::Heap::<R>::new(CRuntime(Arc::clone(&state), PhantomData), options)?;
            Ok(CHeap { precise: Box::new(precise), state })
        })
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gleaner_heap_free(heap: *mut CHeap) -> Status {
    status(|| {
        // SAFETY: the program passes null or a heap from `gleaner_heap_new` that it has not freed.
        let attached = required(unsafe { heap.as_ref() }, "heap")?.state.threads.lock().attached();
        if attached > 0 {
            return Err(Status::InUse.because(format_args!(
                "the heap still has {attached} attached thread(s): each must call gleaner_detach first"
            )));
        }
        // SAFETY: no thread is attached, and the caller gives the heap up.
        unsafe { free(heap) };
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gleaner_define_type_sized(
    heap: Option<&CHeap>,
    layout: *const Layout,
    size: usize,
) -> *const Type {
    pointer(|| {
        let state = &required(heap, "heap")?.state;
        // SAFETY: the header's inline wrapper passes null or the program's layout, with its size.
        let owned = unsafe { OwnedType::define(layout, size, state.encoding.slot_size(), state.id()) }?;
        let defined = owned.as_ptr();
        state.types.lock().push(owned);
        Ok(defined)
    })
}
