//! Atomics that loom finds by address.
//!
//! Loom counts making an atomic as a write, so a fixed supply of its atomics is made before any thread starts, and each
//! is assigned to an address on first use. They cannot be given that address's value then, so they hold the number of a
//! write, and a history maps each number to its value. Write 0 is what the memory held at first. The memory itself
//! always has the latest value, for plain reads and for use after the race.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ops::{BitAnd, BitOr, BitXor};
use std::rc::Rc;
use std::sync::atomic::{self, Ordering, Ordering::Relaxed};

use super::{is_modelled, with_model};

const MOST_WORDS: usize = 96;

struct Word {
    number: loom::sync::atomic::AtomicUsize,
    history: RefCell<History>,
}

#[derive(Default)]
struct History {
    values: Vec<u64>,
    latest: usize,
}

pub(super) struct Words {
    spare: Vec<Rc<Word>>,
    used: HashMap<usize, Rc<Word>>,
}

impl Words {
    pub(super) fn new() -> Self {
        let word = |_| Rc::new(Word { number: 0.into(), history: RefCell::default() });
        Self { spare: (0..MOST_WORDS).map(word).collect(), used: HashMap::new() }
    }

    /// If the memory no longer `holds` the latest value, a plain store has made it a new variable.
    fn at(&mut self, address: usize, holds: u64) -> Rc<Word> {
        if self.used.get(&address).is_none_or(|word| word.latest().1 != holds) {
            let word = self.spare.pop().expect("the model uses too many atomic words");
            word.history.borrow_mut().values.push(holds);
            self.used.insert(address, word);
        }
        Rc::clone(&self.used[&address])
    }
}

impl Word {
    fn latest(&self) -> (usize, u64) {
        let history = self.history.borrow();
        (history.latest, history.values[history.latest])
    }

    fn value(&self, number: usize) -> u64 {
        self.history.borrow().values[number]
    }

    fn next_number(&self) -> usize {
        let values = &mut self.history.borrow_mut().values;
        values.push(0);
        values.len() - 1
    }

    /// Loom switches threads only before an access, so this follows its write at once.
    fn wrote(&self, number: usize, value: u64) {
        let history = &mut *self.history.borrow_mut();
        (history.latest, history.values[number]) = (number, value);
    }

    fn compare_exchange(
        &self,
        current: u64,
        new: u64,
        success: Ordering,
        failure: Ordering,
    ) -> Result<u64, u64> {
        let number = self.next_number();
        loop {
            let (latest, value) = self.latest();
            let expected = if value == current { latest } else { usize::MAX };
            match self.number.compare_exchange(expected, number, success, failure) {
                Ok(_) => break self.wrote(number, new),
                Err(found) if self.value(found) != current => return Err(self.value(found)),
                Err(_) => {}
            }
        }
        Ok(current)
    }
}

/// A memory fence.
pub fn fence(order: Ordering) {
    if is_modelled() {
        loom::sync::atomic::fence(order);
    }
}

macro_rules! atomic {
    ($name:ident, $value:ty, $from_bits:expr, $($update:ident: $change:expr),*) => {
        /// Like the standard library's.
        #[derive(Debug, Default)]
        #[repr(transparent)]
        pub struct $name(atomic::$name);

        #[allow(missing_docs)]
        impl $name {
            pub const fn new(value: $value) -> Self {
                Self(atomic::$name::new(value))
            }

            /// # Safety
            /// `pointer` must be aligned, and valid for reads and writes throughout `'a`. Meanwhile no access that is
            /// not atomic may race with an access through the result.
            pub unsafe fn from_ptr<'a>(pointer: *mut $value) -> &'a Self {
                // SAFETY: the caller keeps the memory valid and free of races, and `Self` has the layout of its value.
                unsafe { &*pointer.cast() }
            }

            pub fn as_ptr(&self) -> *mut $value {
                self.0.as_ptr()
            }

            pub fn get_mut(&mut self) -> &mut $value {
                self.0.get_mut()
            }

            fn word(&self) -> Option<Rc<Word>> {
                with_model(|model| model.words.at(self.as_ptr().addr(), self.0.load(Relaxed) as u64))
            }

            pub fn load(&self, order: Ordering) -> $value {
                self.word().map_or_else(|| self.0.load(order), |word| $from_bits(word.value(word.number.load(order))))
            }

            pub fn store(&self, value: $value, order: Ordering) {
                if let Some(word) = self.word() {
                    let number = word.next_number();
                    word.number.store(number, order);
                    word.wrote(number, value as u64);
                }
                self.0.store(value, order);
            }

            pub fn swap(&self, value: $value, order: Ordering) -> $value {
                self.change(order, |_| value)
            }

            pub fn compare_exchange(
                &self,
                current: $value,
                new: $value,
                success: Ordering,
                failure: Ordering,
            ) -> Result<$value, $value> {
                if let Some(word) = self.word() {
                    word.compare_exchange(current as u64, new as u64, success, failure).map_err($from_bits)?;
                }
                self.0.compare_exchange(current, new, success, failure)
            }

            $(pub fn $update(&self, value: $value, order: Ordering) -> $value {
                self.change(order, |old| $change(old, value))
            })*

            fn change(&self, order: Ordering, change: impl Fn($value) -> $value) -> $value {
                if let Some(word) = self.word() {
                    let number = word.next_number();
                    word.number.swap(number, order);
                    word.wrote(number, change(self.0.load(Relaxed)) as u64);
                }
                self.0.update(Relaxed, Relaxed, change)
            }
        }
    };
}

macro_rules! integers {
    ($($name:ident: $value:ty),*) => {$(
        atomic!($name, $value, |bits: u64| bits as $value,
            fetch_add: <$value>::wrapping_add, fetch_sub: <$value>::wrapping_sub,
            fetch_min: Ord::min, fetch_max: Ord::max,
            fetch_and: BitAnd::bitand, fetch_or: BitOr::bitor, fetch_xor: BitXor::bitxor);
    )*};
}

integers!(AtomicU8: u8, AtomicU32: u32, AtomicU64: u64, AtomicUsize: usize);
atomic!(AtomicBool, bool, |bits: u64| bits != 0, fetch_or: BitOr::bitor, fetch_xor: BitXor::bitxor);
