//! The derive macros of the `gleaner` crate, which re-exports and documents them.
//!
//! `Trace` expands to a constant that describes where the type's references are, and to functions that visit each
//! field. `Pack` expands to conversions between an enum and a tagged word. Both are `unsafe` traits, so the macros must
//! produce either a correct implementation or a compile error, whatever their input.
//!
//! That is why they never rely on how a type is spelled, since a name such as `Gc` can be aliased or shadowed. The
//! generated code asks each field's own implementation of the trait, by its full path. Offsets and tags are worked out
//! by `const fn`s in the `gleaner` crate, when the compiler knows the real types.

mod brand;
mod misuse;
mod pack;
mod trace;

use proc_macro::TokenStream;
use syn::{DeriveInput, parse_macro_input};

/// Lets a struct or enum live in the heap, or in a root.
#[proc_macro_derive(Trace, attributes(trace))]
pub fn derive_trace(input: TokenStream) -> TokenStream {
    let input = parse_macro_input!(input as DeriveInput);
    trace::derive(&input).unwrap_or_else(syn::Error::into_compile_error).into()
}

/// Lets a small `Copy` enum, or a struct of one field, go in a `Field` or a `Handle`.
#[proc_macro_derive(Pack)]
pub fn derive_pack(input: TokenStream) -> TokenStream {
    let input = parse_macro_input!(input as DeriveInput);
    pack::derive(&input).unwrap_or_else(syn::Error::into_compile_error).into()
}
