//! Finding references that a type's bitmaps and trace leave out.
//!
//! A number can look like a reference, so this warns and does not abort. To keep that rare, a field is
//! cleared for good once it is seen to point into the heap at anything but the start of an object.

use std::collections::BTreeMap;
use std::ptr;

use gleaner_core::memory::{Addr, Bytes};
use gleaner_core::os;
use gleaner_core::trace::BatchStorage;

use super::holder;
use crate::region::RegionMap;
use crate::runtime::Word;
use crate::scan::{Edge, for_each_edge};
use crate::{Object, Runtime, Visit};

/// A type's address, and an offset in its body or first element.
type Field = (usize, Bytes);

#[derive(Default)]
pub(super) struct SkippedFields {
    /// The holder, slot and target to report, or `None` once a field is reported or cleared.
    fields: BTreeMap<Field, Option<(Object, Addr, Addr)>>,
}

impl SkippedFields {
    /// # Safety
    /// `objects` must be objects, and the world stopped.
    pub(super) unsafe fn check<R: Runtime>(
        &mut self,
        map: RegionMap,
        objects: &[Object],
        is_object: impl Fn(Addr) -> bool,
        found: &str,
    ) {
        let (batch, mut traced, slot_size) = (&mut BatchStorage::default(), Vec::new(), R::Slot::SIZE);
        for &object in objects {
            // SAFETY: each is an object, so its header names its type, and it has a length if that has elements.
            let (info, length) = unsafe { (object.type_info(), object.element_count(object.type_info())) };
            traced.clear();
            let whole = Visit { elements: 0..length, in_pause: false };
            // SAFETY: the object is of type `info`, the visit covers exactly its elements, and the world is stopped.
            unsafe { for_each_edge::<R>(object, info, whole, batch, |edge| traced.push(edge.address())) };
            traced.sort_unstable();

            let (fixed, element) = (info.fixed_size(), info.element_size());
            let end =
                if element.get().is_multiple_of(slot_size.get()) { fixed + element * length } else { fixed };
            for offset in (info.body_offset().get()..end.get()).step_by(slot_size.get()).map(Bytes::new) {
                let slot = object.addr() + offset;
                // SAFETY: the word is in the object. Volatile, since it may never have been written.
                let word = unsafe { slot.as_ptr::<R::Slot>().read_volatile() };
                let Some(target) = map.target::<R, _>(word).filter(|_| traced.binary_search(&slot).is_err())
                else {
                    continue;
                };
                let place = if offset < fixed {
                    offset
                } else {
                    fixed + Bytes::new((offset - fixed).get() % element.get())
                };
                let field = self.fields.entry((ptr::from_ref(info).addr(), place));
                let suspicion = field.or_insert(Some((object, slot, target)));
                suspicion.take_if(|_| !is_object(target));
            }
        }
        for (object, slot, target) in self.fields.values_mut().filter_map(Option::take) {
            os::write_line(format_args!(
                "gleaner: skipped field, {found}: {} holds the address of object {target:?}, but is not traced. \
                 If that is a reference, add it to the type's bitmap or trace. This is said once for each field.",
                holder::<R>(Some((object, Edge::Fixed(slot))))
            ));
        }
    }
}
