//! `#[derive(Pack)]`.

use proc_macro2::{Ident, Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::{Data, DataEnum, DeriveInput, Error, Fields, Member, Result, Type, parse_quote};

use crate::misuse::{Outside, ends};

pub(crate) fn derive(input: &DeriveInput) -> Result<TokenStream> {
    let unpackable = || {
        Error::new_spanned(
            &input.ident,
            "only an enum with variants, or a struct of one field, can be packed",
        )
    };
    let items = match &input.data {
        Data::Enum(data) if !data.variants.is_empty() => for_enum(data)?,
        Data::Struct(data) => {
            let (member, ty) = payload(&data.fields)?.ok_or_else(unpackable)?;
            for_wrapper(&member, ty)
        }
        _ => return Err(unpackable()),
    };

    // A parameter that is only pointed to needs no bound, so the bounds go on the payloads.
    let mut generics = input.generics.clone();
    if generics.type_params().next().is_some() {
        let clause = &mut generics.make_where_clause().predicates;
        clause.push(parse_quote!(Self: ::core::marker::Copy));
        for ty in payload_types(&input.data) {
            clause.push(parse_quote!(#ty: ::gleaner::Pack));
        }
    }
    let name = &input.ident;
    let (impl_generics, type_generics, where_clause) = generics.split_for_impl();
    let check = check(input);
    Ok(quote! {
        #check
        #[automatically_derived]
        unsafe impl #impl_generics ::gleaner::Pack for #name #type_generics #where_clause { #items }
    })
}

/// An item that makes a type that cannot be encoded fail in `cargo check`, at the first payload that does not fit.
fn check(input: &DeriveInput) -> Option<TokenStream> {
    if input.generics.type_params().next().is_some() {
        return None;
    }
    let types = payload_types(&input.data);
    let spelled: Vec<_> = types.iter().map(|ty| Outside(input).spell(ty)).collect::<Option<_>>()?;
    let payloads = Ident::new("__payloads", Span::mixed_site());
    let steps = types.iter().enumerate().filter(|_| matches!(input.data, Data::Enum(_))).map(|(at, ty)| {
        let (first, last) = ends(ty);
        let arguments = quote_spanned!(last=> (#payloads.split_at(#at + 1).0));
        quote_spanned!(first=> ::gleaner::__private::Encoding::of_enum #arguments;)
    });
    Some(quote!(const _: () = {
        let #payloads: &[::gleaner::__private::Encoding] = &[#(<#spelled as ::gleaner::Pack>::ENCODING),*];
        #(#steps)*
    };))
}

fn payload_types(data: &Data) -> Vec<&Type> {
    match data {
        Data::Struct(data) => data.fields.iter().map(|field| &field.ty).collect(),
        Data::Enum(data) => {
            data.variants.iter().flat_map(|each| &each.fields).map(|field| &field.ty).collect()
        }
        Data::Union(_) => Vec::new(),
    }
}

/// The only field, if there is one.
fn payload(fields: &Fields) -> Result<Option<(Member, &Type)>> {
    if fields.len() > 1 {
        let message = "a packed value holds one `Gc` or one scalar, so that it changes in one step: \
                       use a `Field` for each, or put them in an object of their own";
        return Err(Error::new_spanned(fields, message));
    }
    Ok(fields.members().zip(fields.iter().map(|field| &field.ty)).next())
}

fn for_wrapper(member: &Member, ty: &Type) -> TokenStream {
    let (private, inner) = (quote!(::gleaner::__private), quote!(<#ty as ::gleaner::Pack>));
    quote! {
        type Width = #inner::Width;
        type TaggedWidth = #inner::TaggedWidth;
        const ENCODING: #private::Encoding = #inner::ENCODING;
        #[inline(always)]
        fn pack(self) -> #private::Packed {
            let Self { #member: __payload } = self;
            #inner::pack(__payload)
        }
        #[inline(always)]
        unsafe fn unpack(__packed: #private::Packed) -> Self {
            Self { #member: unsafe { #inner::unpack(__packed) } }
        }
    }
}

fn for_enum(data: &DataEnum) -> Result<TokenStream> {
    let private = quote!(::gleaner::__private);
    let mut width = quote!(#private::OneWord);
    let (mut encodings, mut variants) = (Vec::new(), Vec::new());
    for variant in &data.variants {
        let name = &variant.ident;
        // A variant that holds nothing is packed as if it held `()`.
        let (ty, pattern) = match payload(&variant.fields)? {
            Some((member, ty)) => {
                width = quote!(<<#ty as ::gleaner::Pack>::TaggedWidth as #private::Width>::Max<#width>);
                (quote!(#ty), Some(quote!(Self::#name { #member: __payload })))
            }
            None => (quote!(()), None),
        };
        encodings.push(quote!(<#ty as ::gleaner::Pack>::ENCODING));
        variants.push((name, ty, pattern));
    }
    let encodings = quote!(&[#(#encodings),*]);

    let (mut pack_arms, mut unpack_arms) = (Vec::new(), Vec::new());
    for (index, (name, ty, pattern)) in variants.iter().enumerate() {
        let variant = quote!(const { #private::Variant::at(#encodings, #index) });
        let (value, payload) = match pattern {
            Some(pattern) => (pattern.clone(), quote!(__payload)),
            None => (quote!(Self::#name {}), quote!(())),
        };
        pack_arms.push(quote!(#value => #variant.attach::<#ty>(#payload),));
        let guard = (index + 1 < variants.len()).then(|| quote!(if #variant.has::<#ty>(__tag)));
        unpack_arms.push(quote!(() #guard => {
            let __payload = unsafe { #variant.detach::<#ty>(__packed) };
            #value
        }));
    }
    Ok(quote! {
        type Width = #width;
        type TaggedWidth = #width;
        const ENCODING: #private::Encoding = #private::Encoding::of_enum(#encodings);
        #[inline(always)]
        fn pack(self) -> #private::Packed {
            match self { #(#pack_arms)* }
        }
        #[inline(always)]
        unsafe fn unpack(__packed: #private::Packed) -> Self {
            let __tag = #private::Tag::of(__packed);
            match () { #(#unpack_arms)* }
        }
    })
}
