//! What the shapes do through the `Runtime` trait. References are plain addresses, and each thread has a
//! vector of roots.

use std::hint::black_box;

use gleaner_precise::{Heap, Mutator, Object, OutOfMemory, TypeInfo};

use super::{Meter, Outcome};

/// A reference to the next cell, and a number twice over.
static CELL: TypeInfo = TypeInfo::new("cell", 24).with_references(1);
static GARBAGE: TypeInfo = TypeInfo::new("garbage", GARBAGE_BYTES - 8);
pub static BUFFER: TypeInfo = TypeInfo::new("buffer", 0).with_elements(1);
pub static ARRAY: TypeInfo = TypeInfo::new("array", 0).with_elements(8).with_element_references(1);

pub const CELL_BYTES: usize = 32;
const GARBAGE_BYTES: usize = 64;
/// The garbage in each round of a shape whose data hardly changes.
pub const ROUND: usize = 3072;

/// The random mutators' runtime serves here too, since each runtime costs one more compilation of the collector.
pub type Plain = crate::low_level::Test<u64>;

/// An attached thread. Its root number 0 is a list of cells.
pub struct Attached {
    pub m: Mutator<Plain>,
    cells: usize,
}

impl Attached {
    pub fn attach(heap: &Heap<Plain>) -> Self {
        Self { m: heap.attach(vec![0]), cells: 0 }
    }

    /// An object of zeros, which is stale after the next allocation.
    #[inline]
    pub fn allocate(&mut self, info: &'static TypeInfo, length: usize) -> Result<Object, OutOfMemory> {
        // SAFETY: no type here has a destructor or a custom trace.
        unsafe { self.m.allocate(info, length) }
    }

    /// Adds a root, and returns its number.
    pub fn keep(&mut self, object: Object) -> usize {
        self.m.roots_mut().push(object.address() as u64);
        self.m.roots().len() - 1
    }

    pub fn root(&self, number: usize) -> Option<Object> {
        self.m.referent(self.m.roots()[number])
    }

    /// A new cell that holds `number`.
    #[inline]
    pub fn cell(&mut self, number: usize) -> Result<Object, OutOfMemory> {
        let cell = self.allocate(&CELL, 0)?;
        // SAFETY: the cell is new, and has three words.
        unsafe { cell.body().cast::<[usize; 3]>().write([0, number, !number]) };
        Ok(cell)
    }

    /// Adds a cell to the thread's list.
    #[inline]
    pub fn grow_list(&mut self, meter: &mut Meter) -> Outcome {
        let cell = self.cell(self.cells)?;
        let next = std::mem::replace(&mut self.m.roots_mut()[0], cell.address() as u64);
        // SAFETY: the cell is new, so its slot needs no barrier.
        unsafe { cell.body().cast::<u64>().write(next) };
        self.cells += 1;
        meter.held += CELL_BYTES;
        meter.step();
        Ok(())
    }

    pub fn check_list(&self) {
        // SAFETY: the list holds cells, and nothing moves while the thread is borrowed.
        let next = |cell: &Object| self.m.referent(unsafe { cell.body().cast::<u64>().read() });
        // SAFETY: every object of the list is a cell, and nothing moves while this walk borrows the thread.
        let numbers = std::iter::successors(self.root(0), next).map(|cell| unsafe { number_in(cell) });
        assert!(numbers.eq((0..self.cells).rev()), "the list has changed");
    }

    /// A new buffer whose first and last bytes are `mark`.
    pub fn buffer(&mut self, length: usize, mark: u8) -> Result<Object, OutOfMemory> {
        let buffer = self.allocate(&BUFFER, length)?;
        for at in [0, length - 1] {
            // SAFETY: the buffer is new, and both bytes are among its elements.
            unsafe { buffer.elements().cast::<u8>().add(at).write(mark) };
        }
        Ok(buffer)
    }

    /// Makes `bytes` of small objects that die at once.
    #[inline]
    pub fn make_garbage(&mut self, meter: &mut Meter, bytes: usize) -> Outcome {
        for _ in 0..bytes / GARBAGE_BYTES {
            black_box(self.allocate(&GARBAGE, 0)?);
        }
        meter.step();
        Ok(())
    }

    /// Times rounds of garbage.
    pub fn rounds(&mut self, meter: &mut Meter) -> Outcome {
        let count = meter.garbage.get() / ROUND;
        meter.start();
        (0..count).try_for_each(|_| self.make_garbage(meter, ROUND))?;
        meter.stop(count);
        Ok(())
    }
}

/// # Safety
/// `cell` is a cell that is not stale.
pub unsafe fn number_in(cell: Object) -> usize {
    // SAFETY: a cell has three words.
    let [_, number, inverse] = unsafe { cell.body().cast::<[usize; 3]>().read() };
    assert_eq!(number, !inverse, "a cell was overwritten");
    number
}

/// # Safety
/// `buffer` is a buffer that is not stale.
pub unsafe fn check_buffer(buffer: Object, mark: u8) {
    // SAFETY: the elements of a buffer are initialised bytes.
    let bytes = unsafe { std::slice::from_raw_parts(buffer.elements().cast::<u8>(), buffer.length()) };
    assert_eq!((bytes.first(), bytes.last()), (Some(&mark), Some(&mark)), "a buffer was overwritten");
}
