//! The layout that the fast paths read, so that a JIT or a C header can inline them.
//!
//! The constants are byte offsets into a [`Mutator`](crate::Mutator), which must then stay at one address.
//! Only its own thread may use them. Any call that takes `&mut Mutator` may change every field.
//!
//! **Allocation.** Let `end = cursor + size`, where the size is a multiple of 8. If `end > limit`, or the
//! type has a destructor, call the mutator instead. Otherwise store `end` as the cursor, and at the old
//! cursor write the address of the `TypeInfo`, followed by the length if the type has elements.
//!
//! **Barrier.** Let `attributes(a)` be the byte `ATTRIBUTES[((a - BASE) >> SHIFT) & INDEX_MASK]`. A plain
//! release store will do if `attributes(slot)` has [`YOUNG`]; or if [`IS_MARKING`] is zero and the value is
//! not a reference whose attributes have [`TRACKED`]. Otherwise call `Mutator::store`.
//!
//! **Poll.** If the byte that [`POLL`] points to is not zero, call `Mutator::safepoint`.

/// The next free address.
pub const CURSOR: usize = 0;
/// The end of what may be allocated without a call.
pub const LIMIT: usize = 8;
/// A pointer to the poll byte, which other threads set.
pub const POLL: usize = 16;
/// A byte that is not zero while concurrent marking is under way.
pub const IS_MARKING: usize = 24;
/// The heap's lowest address.
pub const BASE: usize = 32;
/// The size of the heap's address range. An address less than this far above the base is in the heap.
pub const SIZE: usize = 40;
/// A pointer to the table of region attributes.
pub const ATTRIBUTES: usize = 48;
/// The mask for an index into that table.
pub const INDEX_MASK: usize = 56;
/// The shift that turns an offset into an index, as a `u32`.
pub const SHIFT: usize = 64;

/// The attribute of regions whose objects need no barrier.
pub const YOUNG: u8 = 1;
/// The attribute of regions into which references must be remembered.
pub const TRACKED: u8 = 1 << 1;

/// The bits of an object's header that are the address of its `TypeInfo`. Other threads change the rest.
pub const TYPE_MASK: u64 = (1 << 48) - 8;
