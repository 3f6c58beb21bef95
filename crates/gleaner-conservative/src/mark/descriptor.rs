//! Descriptors, which say in one word where an object's pointers are. Programs build them with the
//! macros of `gc_mark.h`, so the encoding is fixed.

use std::ffi::c_void;

use gleaner_core::memory::{Addr, Bytes, ones};
use gleaner_core::trace::Worklist;

use super::marker::{LONGEST_SCAN, read_word, role};
use super::{Marker, Task};

const TAG_BITS: u32 = 2;
const TAGS: usize = 3;
const LENGTH: usize = 0;
const BITMAP: usize = 1;
const PROC: usize = 2;
const PER_OBJECT: usize = 3;

const PROC_BITS: u32 = 6;
/// Indices below this are chosen by programs, not dealt out.
pub(crate) const RESERVED_PROCS: usize = 8;
pub(crate) const CLIENT_PROCS: usize = 62;
/// The environment is the address of a number of words, followed by as many words of bitmap.
const LONG_BITMAP_PROC: usize = CLIENT_PROCS;
/// The environment is the first element that is still to be scanned.
const ARRAY_PROC: usize = CLIENT_PROCS + 1;

const BITMAP_WORDS: usize = 62;
/// Keeps the offsets of indirect descriptors negative.
const INDIRECT_BIAS: usize = 16;
const ELEMENTS_AT_ONCE: usize = 128;

/// Where an object's pointers are: a length, a bitmap, a procedure, or where to find one of those.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct Descriptor(pub usize);

/// Kept at the end of an array, before its descriptor.
pub(crate) struct ArrayShape {
    pub(crate) count: usize,
    pub(crate) stride: Bytes,
    pub(crate) element: Descriptor,
}

impl Descriptor {
    /// No pointers.
    pub const NOTHING: Self = Self(0);
    /// With the object's size added, it says that the descriptor is in the last word.
    pub(crate) const IN_LAST_WORD: Self = Self(8_usize.wrapping_neg() | PER_OBJECT);

    /// The descriptor is `offset` bytes into what the object's first word points to.
    pub fn in_type(offset: Bytes) -> Self {
        Self((offset.get() + INDIRECT_BIAS).wrapping_neg() | PER_OBJECT)
    }

    /// Calls mark procedure `index` with `environment`.
    pub fn procedure(index: usize, environment: usize) -> Self {
        Self((environment << PROC_BITS | index) << TAG_BITS | PROC)
    }

    /// Describes pointers in the words whose bits are set among the first `words` of `bitmap`. A layout
    /// that does not fit in a descriptor takes a little memory for good.
    pub fn from_bitmap(bitmap: &[usize], words: usize) -> Self {
        let is_pointer = |word: &usize| bitmap[word / 64] >> (word % 64) & 1 != 0;
        let words = (0..words).rfind(is_pointer).map_or(0, |last| last + 1);
        if (0..words).all(|word| is_pointer(&word)) {
            Self::length(Bytes::WORD * words)
        } else if words <= BITMAP_WORDS {
            Self((bitmap[0] & ((1 << words) - 1)).reverse_bits() | BITMAP)
        } else {
            let mut layout = vec![0; 1 + words.div_ceil(64)];
            layout[0] = layout.len() - 1;
            (0..words).filter(is_pointer).for_each(|word| layout[1 + word / 64] |= 1 << (word % 64));
            Self::procedure(LONG_BITMAP_PROC, layout.leak().as_ptr().expose_provenance())
        }
    }

    pub(crate) fn array_from(element: usize) -> Self {
        Self::procedure(ARRAY_PROC, element)
    }

    #[inline(always)]
    pub(crate) fn length(length: Bytes) -> Self {
        Self(length.round_down(Bytes::WORD).get())
    }

    #[inline(always)]
    pub(crate) fn as_length(self) -> Option<Bytes> {
        (self.0 & TAGS == LENGTH).then_some(Bytes::new(self.0))
    }
}

/// What a mark procedure passes back to report pointers. Programs know it as the mark stack pointer.
pub struct MarkContext {
    marker: *const Marker,
    tasks: *mut Worklist<Task>,
    is_helper: bool,
    /// Null, or the witness that hears of words in place of the marker.
    witness: *const c_void,
}

/// Hears of each word that a descriptor names, and of where it is unless a procedure reported it.
pub(super) type Witness<'a> = &'a dyn Fn(Option<Addr>, usize);

impl MarkContext {
    /// Marks the object that `word` refers to, if any.
    ///
    /// # Safety
    /// The mark procedure that was given this context must still be running, on this thread.
    #[inline]
    pub unsafe fn mark(&self, word: usize) {
        // SAFETY: the worker that called the procedure lent it the witness, if there is one.
        if let Some(witness) = unsafe { self.witness.cast::<Witness<'_>>().as_ref() } {
            return witness(None, word);
        }
        // SAFETY: that worker lent it these too.
        let (marker, tasks) = unsafe { (&*self.marker, &mut *self.tasks) };
        if self.is_helper {
            marker.mark::<{ role::HELPER }>(word, marker.interior_pointers, tasks);
        } else {
            marker.mark::<{ role::LEADER }>(word, marker.interior_pointers, tasks);
        }
    }
}

impl Marker {
    /// Scans anything but a short length.
    #[inline(never)]
    pub(super) fn scan_described<const ROLE: u8>(&self, task: Task, tasks: &mut Worklist<Task>) {
        self.follow_descriptor::<ROLE>(task, tasks, None);
    }

    #[inline(always)]
    pub(super) fn follow_descriptor<const ROLE: u8>(
        &self,
        task: Task,
        tasks: &mut Worklist<Task>,
        witness: Option<Witness<'_>>,
    ) {
        let Task { start, descriptor: Descriptor(bits) } = task;
        let mut mark_words = |first: usize, bitmap: usize| {
            for word in ones(bitmap as u64) {
                let slot = start + Bytes::WORD * (first + word);
                // SAFETY: by the invariant of `Task`, the words that the descriptor names are readable.
                let value = unsafe { read_word(slot) };
                match witness {
                    None => self.mark::<ROLE>(value, self.interior_pointers, tasks),
                    Some(witness) => witness(Some(slot), value),
                }
            }
        };
        match (bits & TAGS, (bits >> TAG_BITS) % (1 << PROC_BITS), bits >> (TAG_BITS + PROC_BITS)) {
            (LENGTH, ..) => {
                let front = Bytes::new(bits / 2).round_up(LONGEST_SCAN);
                tasks.push(Task { start: start + front, descriptor: Descriptor(bits - front.get()) });
                tasks.push(Task { start, descriptor: Descriptor::length(front) });
            }
            (BITMAP, ..) => mark_words(0, (bits & !TAGS).reverse_bits()),
            (PROC, LONG_BITMAP_PROC, layout) => {
                let layout = Addr::exposed(layout).as_ptr::<usize>();
                // SAFETY: `from_bitmap` leaked a count and that many words there.
                let bitmap = unsafe { std::slice::from_raw_parts(layout.add(1), layout.read()) };
                bitmap.iter().enumerate().for_each(|(index, &bits)| mark_words(64 * index, bits));
            }
            (PROC, ARRAY_PROC, first) => self.push_elements(start, first, tasks),
            (PROC, index, environment) => self.call::<ROLE>(index, start, environment, tasks, witness),
            _ => Self::push_own_descriptor(task, tasks),
        }
    }

    fn push_elements(&self, array: Addr, first: usize, tasks: &mut Worklist<Task>) {
        let Some(object) = self.heap.space.cell_at(array) else { return };
        // SAFETY: the shape was written before the descriptor that brought us here.
        let shape = unsafe { (object.span().end - Bytes::WORD).as_ptr::<ArrayShape>().sub(1).read() };
        let end = shape.count.min(first + ELEMENTS_AT_ONCE);
        if end < shape.count {
            tasks.push(Task { start: array, descriptor: Descriptor::array_from(end) });
        }
        if shape.element != Descriptor::NOTHING {
            (first..end).for_each(|index| {
                tasks.push(Task { start: array + shape.stride * index, descriptor: shape.element })
            });
        }
    }

    fn call<const ROLE: u8>(
        &self,
        index: usize,
        object: Addr,
        environment: usize,
        tasks: &mut Worklist<Task>,
        witness: Option<Witness<'_>>,
    ) {
        let Some(proc) = self.heap.kinds.proc(index) else {
            self.heap.host.abort(format_args!(
                "the object at {object:?} names mark procedure {index}, which was never made"
            ));
        };
        let witness = witness.as_ref().map_or(std::ptr::null(), |witness| std::ptr::from_ref(witness).cast());
        let mut context = MarkContext { marker: self, tasks, is_helper: ROLE == role::HELPER, witness };
        let context = &raw mut context;
        // SAFETY: whoever installed the procedure vouched for it. The limit is never reached or used.
        unsafe { proc(object.as_ptr(), context, context.wrapping_add(1 << 20), environment) };
    }

    fn push_own_descriptor(Task { start, descriptor }: Task, tasks: &mut Worklist<Task>) {
        let offset = descriptor.0 & !TAGS;
        // SAFETY: whoever made the kind vouched that its descriptor leads to readable words.
        let found = unsafe {
            if offset.cast_signed() >= 0 {
                read_word(start + Bytes::new(offset))
            } else {
                match read_word(start) {
                    0 => return,
                    of_type => {
                        read_word(Addr::exposed(of_type.wrapping_sub(offset).wrapping_sub(INDIRECT_BIAS)))
                    }
                }
            }
        };
        if Descriptor(found) != Descriptor::NOTHING {
            tasks.push(Task { start, descriptor: Descriptor(found) });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bitmaps_get_the_encodings_that_programs_expect() {
        assert_eq!(Descriptor::from_bitmap(&[0b101], 3), Descriptor(0xa000_0000_0000_0001));
        assert_eq!(Descriptor::from_bitmap(&[0b1011], 3), Descriptor(16));
        assert_eq!(Descriptor::from_bitmap(&[0], 64), Descriptor::NOTHING);
    }
}
