//! A tiny runtime that owns its object layout: pairs, small integers and a stack of roots.
//!
//! The same program runs with three encodings of a value: tagged, NaN-boxed and compressed.

use std::error::Error;
use std::marker::PhantomData;

use gleaner_precise::{Bytes, Heap, Mutator, Object, Options, OutOfMemory, Runtime, Slot, Slots, TypeInfo};

/// How a value is packed into a slot. Zero is nil in all of them.
trait Encoding: Send + Sync + 'static {
    type Value: Slot;
    fn integer(number: u16) -> Self::Value;
    fn as_integer(value: Self::Value) -> u16;
    /// `base` is the heap's.
    fn pair(address: usize, base: usize) -> Self::Value;
    fn as_pair(value: Self::Value, base: usize) -> usize;
    /// For the collector: the address in a 64-bit word, or 0.
    fn decode(word: u64) -> usize;
}

/// The low bit is set in integers, and the next in pairs.
struct Tagged;

impl Encoding for Tagged {
    type Value = u64;
    fn integer(number: u16) -> u64 {
        u64::from(number) << 1 | 1
    }
    fn as_integer(value: u64) -> u16 {
        (value >> 1) as u16
    }
    fn pair(address: usize, _: usize) -> u64 {
        address as u64 | 0b10
    }
    fn as_pair(value: u64, _: usize) -> usize {
        Self::decode(value)
    }
    fn decode(word: u64) -> usize {
        if word & 0b11 == 0b10 { word as usize & !0b11 } else { 0 }
    }
}

/// Numbers are doubles, and a pair's address hides in a NaN.
struct NanBoxed;

const PAIR_NAN: u64 = 0xFFFC << 48;

impl Encoding for NanBoxed {
    type Value = u64;
    fn integer(number: u16) -> u64 {
        f64::from(number).to_bits()
    }
    fn as_integer(value: u64) -> u16 {
        f64::from_bits(value) as u16
    }
    fn pair(address: usize, _: usize) -> u64 {
        address as u64 | PAIR_NAN
    }
    fn as_pair(value: u64, _: usize) -> usize {
        Self::decode(value)
    }
    fn decode(word: u64) -> usize {
        // Any other word keeps high bits, and so lies outside the heap.
        (word ^ PAIR_NAN) as usize
    }
}

/// 32 bits: an integer with the low bit set, or a pair's offset in the heap, halved twice.
struct Compressed;

impl Encoding for Compressed {
    type Value = u32;
    fn integer(number: u16) -> u32 {
        u32::from(number) << 1 | 1
    }
    fn as_integer(value: u32) -> u16 {
        (value >> 1) as u16
    }
    fn pair(address: usize, base: usize) -> u32 {
        ((address - base) >> 2) as u32
    }
    fn as_pair(value: u32, base: usize) -> usize {
        base + ((value as usize) << 2)
    }
    fn decode(word: u64) -> usize {
        word as usize
    }
}

struct Machine<E>(PhantomData<E>);

// SAFETY: each encoding tells pairs from integers by the word alone, and the stack is the only root.
unsafe impl<E: Encoding> Runtime for Machine<E> {
    type Slot = E::Value;
    type ThreadRoots = Vec<E::Value>;

    // Keeping a tag bit halves the reach, to 16 GiB. Without one, the default shift of 3 reaches 32 GiB.
    const COMPRESSED_SHIFT: u32 = 2;

    fn decode(word: u64) -> usize {
        E::decode(word)
    }

    fn untag_compressed(word: u32) -> u32 {
        if word & 1 == 0 { word } else { 0 }
    }

    fn trace_thread_roots(&self, stack: &mut Vec<E::Value>, slots: &mut Slots<'_>) {
        // SAFETY: the stack does not change until this returns.
        stack.iter_mut().for_each(|value| unsafe { Slot::report(value, slots) });
    }
}

impl<E: Encoding> Machine<E> {
    const PAIR: &TypeInfo = &TypeInfo::new("Pair", 2 * size_of::<E::Value>()).with_references(0b11);

    /// The two slots of a pair that is on the stack or was read since the last allocation.
    fn fields(mutator: &Mutator<Self>, pair: E::Value) -> *mut E::Value {
        // SAFETY: such a reference is current.
        unsafe { Object::from_address(E::as_pair(pair, mutator.heap().base())).body().cast() }
    }

    /// Replaces the top of the stack, `tail`, with the pair of `number` and `tail`.
    fn cons(mutator: &mut Mutator<Self>, number: u16) -> Result<(), OutOfMemory> {
        // This may move the tail, so it is read from the stack only afterwards.
        // SAFETY: a pair of zeros is a pair of empty slots.
        let object = unsafe { mutator.allocate(Self::PAIR, 0)? };
        let pair = E::pair(object.address(), mutator.heap().base());
        let tail = std::mem::replace(mutator.roots_mut().last_mut().expect("a tail"), pair);
        // SAFETY: the pair is new, so it is initialised without a barrier.
        unsafe { Self::fields(mutator, pair).cast::<[E::Value; 2]>().write([E::integer(number), tail]) };
        Ok(())
    }

    /// Builds many lists, each replacing the last in a long-lived holder, and sums the final one.
    fn run(options: Options) -> Result<(u64, u64), Box<dyn Error>> {
        let heap = Heap::new(Self(PhantomData), options)?;
        let nil = E::Value::default();
        let mutator = &mut heap.attach(vec![nil]);
        Self::cons(mutator, 0)?;
        for _ in 0..200 {
            mutator.roots_mut().push(nil);
            (1..=5000).try_for_each(|number| Self::cons(mutator, number))?;
            let list = mutator.roots_mut().pop().expect("the list");
            // SAFETY: both references were just read from roots. The holder is old, so this needs the barrier.
            unsafe { mutator.store(Self::fields(mutator, mutator.roots()[0]).add(1), list) };
        }
        let (mut sum, mut list) = (0, mutator.roots()[0]);
        while list != nil {
            // SAFETY: nothing allocates during the walk.
            let [head, tail] = unsafe { Self::fields(mutator, list).cast::<[E::Value; 2]>().read() };
            (sum, list) = (sum + u64::from(E::as_integer(head)), tail);
        }
        Ok((sum, heap.statistics().collections))
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let options = Options::new().heap(Bytes::mib(4));
    for (name, (sum, collections)) in [
        ("tagged", Machine::<Tagged>::run(options.clone())?),
        ("NaN-boxed", Machine::<NanBoxed>::run(options.clone())?),
        ("compressed", Machine::<Compressed>::run(options)?),
    ] {
        println!("{name}: the sum is {sum}, after {collections} collections");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sums_the_list<E: Encoding>() {
        for list in
            ["heap=2m,verify", "heap=2m,verify,workers=1,stress=9001", "heap=2m,workers=4,fail-evacuation=7"]
        {
            let (sum, collections) =
                Machine::<E>::run(Options::new().ignore_env().apply(list).unwrap()).unwrap();
            assert_eq!(sum, 5000 * 5001 / 2, "{list}");
            assert!(collections > 5, "{list}");
        }
    }

    #[test]
    fn tagged() {
        sums_the_list::<Tagged>();
    }

    #[test]
    fn nan_boxed() {
        sums_the_list::<NanBoxed>();
    }

    #[test]
    fn compressed() {
        sums_the_list::<Compressed>();
    }
}
