//! The derive macros of the `gleaner` crate, which re-exports and documents them.
//!
//! The macros decide nothing from how a type is spelled, since names can be aliased and shadowed. They
//! ask each field's own trait implementation, by its full path, and leave the arithmetic to constants.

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
