//! `#[derive(Trace)]`.

use proc_macro2::{Span, TokenStream};
use quote::{format_ident, quote};
use syn::{
    Attribute, Data, DeriveInput, Error, Field, Fields, Lifetime, Meta, Result, Token, parse_quote,
    punctuated::Punctuated,
};

use crate::brand::Brand;
use crate::misuse::{Outside, applied, refusal};

/// A struct, or one variant of an enum.
struct Variant<'a> {
    path: TokenStream,
    fields: &'a Fields,
    /// For each field, the path of the functions that walk it.
    walks: Vec<TokenStream>,
}

pub(crate) fn derive(input: &DeriveInput) -> Result<TokenStream> {
    if is_leaf(&input.attrs)? {
        return derive_leaf(input);
    }
    refuse_packed(input)?;
    let name = &input.ident;
    let brand = Brand::of(&input.generics)?;
    let Brand { lifetime, other, .. } = &brand;

    let mut checks = Vec::new();
    let variants = variants(input)?.into_iter().map(|(path, fields)| {
        let walks =
            fields.iter().map(|field| walks(input, lifetime, field, &mut checks)).collect::<Result<_>>()?;
        Ok(Variant { path, fields, walks })
    });
    let variants: Vec<Variant<'_>> = variants.collect::<Result<_>>()?;

    let shapes =
        variants.iter().flat_map(|each| each.fields.members().zip(&each.walks)).map(|(member, walks)| {
            match input.data {
                Data::Struct(_) => {
                    quote!(.with_member(::gleaner::__private::offset_of!(Self, #member), #walks::SHAPE))
                }
                _ => quote!(.with_alternative(#walks::SHAPE)),
            }
        });
    // The patterns name every field, so one that another macro adds later is a compile error.
    let visit_fields = |method: TokenStream, borrow: TokenStream| {
        let arms = variants.iter().map(|Variant { path, fields, walks }| {
            let bindings: Vec<_> =
                (0..fields.len()).map(|at| format_ident!("__field{at}", span = Span::mixed_site())).collect();
            let members = fields.members();
            quote!(#path { #(#members: #borrow #bindings),* } => { #(#walks::#method(#bindings, __visitor);)* })
        });
        quote!(match *__this { #(#arms)* })
    };
    let trace = visit_fields(quote!(trace), quote!(ref));
    let update = visit_fields(quote!(update), quote!(ref mut));
    let measure = visit_fields(quote!(measure), quote!(ref));

    let generics = brand.impl_generics();
    let (impl_generics, _, impl_where) = generics.split_for_impl();
    let (own_generics, type_generics, own_where) = input.generics.split_for_impl();
    let (arguments, branded) = (brand.arguments(), brand.is_branded());
    Ok(quote! {
        const _: () = {
            use ::gleaner::__private::Innocent as _;
            #(#checks)*

            #[automatically_derived]
            unsafe impl #impl_generics ::gleaner::Trace<#lifetime> for #name #type_generics #impl_where {
                type At<#other> = #name<#(#arguments),*>;
                const BRANDED: ::core::primitive::bool = #branded;
                const SHAPE: ::gleaner::__private::Shape = ::gleaner::__private::Shape::LEAF #(#shapes)*;
                #[inline]
                fn trace(__this: &Self, __visitor: &mut ::gleaner::Tracer<'_, '_>) { #trace }
                #[inline]
                fn update(__this: &mut Self, __visitor: &mut ::gleaner::Tracer<'_, '_>) { #update }
                #[inline(always)]
                fn measure(__this: &Self, __visitor: &mut ::gleaner::Meter) { #measure }
            }

            #[automatically_derived]
            impl #own_generics ::gleaner::__private::TracedTypesMustLeaveDropToALeafField
                for #name #type_generics #own_where {}
        };
    })
}

fn variants(input: &DeriveInput) -> Result<Vec<(TokenStream, &Fields)>> {
    match &input.data {
        Data::Struct(data) => Ok(vec![(quote!(Self), &data.fields)]),
        Data::Enum(data) => Ok(data
            .variants
            .iter()
            .map(|syn::Variant { ident, fields, .. }| (quote!(Self::#ident), fields))
            .collect()),
        Data::Union(data) => {
            let message = "a union cannot be traced, since nothing says which field it holds: use an enum";
            Err(Error::new_spanned(data.union_token, message))
        }
    }
}

/// The path of the functions that walk `field`. Adds the items that check its type to `checks`.
fn walks(
    input: &DeriveInput,
    brand: &Lifetime,
    field: &Field,
    checks: &mut Vec<TokenStream>,
) -> Result<TokenStream> {
    let (ty, outside) = (&field.ty, Outside(input));
    let member = if is_leaf(&field.attrs)? {
        if outside.mentions_brand(ty) {
            let message = "the collector never looks into a leaf, so it cannot hold a `Gc` or a borrow: remove \
                           `#[trace(leaf)]`, and derive `Trace` for the field's type";
            return Err(Error::new_spanned(ty, message));
        }
        applied(ty, "LeafMember", quote!(#ty))
    } else {
        checks.extend(outside.misuse(ty).map(|answer| refusal(ty, &answer)));
        let is_refused = outside.why_hidden(ty).map_or(quote!(false), |question| {
            let answer = format_ident!("__HIDDEN{}", checks.len(), span = Span::mixed_site());
            let refusal = refusal(ty, &answer);
            checks.push(quote!(const #answer: ::gleaner::__private::Misuse = #question; #refusal));
            quote!({ #answer.is_some() })
        });
        applied(ty, "Member", quote!(#ty, #is_refused))
    };
    Ok(quote!(<#member as ::gleaner::__private::Walks<#brand, #ty>>))
}

/// For a whole type that is marked `#[trace(leaf)]`.
fn derive_leaf(input: &DeriveInput) -> Result<TokenStream> {
    if let Some(lifetime) = input.generics.lifetimes().next() {
        let message = "a leaf holds no `Gc` and no borrow, so it has no lifetime: remove `#[trace(leaf)]` from the \
                       type, and put it on the fields that need it";
        return Err(Error::new_spanned(lifetime, message));
    }
    let mut generics = input.generics.clone();
    generics.params.insert(0, parse_quote!('__gleaner_brand));
    generics.make_where_clause().predicates.push(parse_quote!(Self: 'static));
    let (name, (impl_generics, _, impl_where)) = (&input.ident, generics.split_for_impl());
    let (_, type_generics, _) = input.generics.split_for_impl();
    Ok(quote! {
        #[automatically_derived]
        unsafe impl #impl_generics ::gleaner::Trace<'__gleaner_brand> for #name #type_generics #impl_where {
            type At<'__gleaner_other> = Self;
            const BRANDED: ::core::primitive::bool = false;
            const SHAPE: ::gleaner::__private::Shape = ::gleaner::__private::Shape::LEAF;
            #[inline]
            fn trace(_: &Self, _: &mut ::gleaner::Tracer<'_, '_>) {}
            #[inline]
            fn update(_: &mut Self, _: &mut ::gleaner::Tracer<'_, '_>) {}
        }
    })
}

fn is_leaf(attributes: &[Attribute]) -> Result<bool> {
    let mut is_leaf = false;
    for attribute in attributes.iter().filter(|attribute| attribute.path().is_ident("trace")) {
        attribute.parse_nested_meta(|option| {
            is_leaf = option.path.is_ident("leaf");
            if is_leaf { Ok(()) } else { Err(option.error("the only option is `#[trace(leaf)]`")) }
        })?;
    }
    Ok(is_leaf)
}

fn refuse_packed(input: &DeriveInput) -> Result<()> {
    for attribute in input.attrs.iter().filter(|attribute| attribute.path().is_ident("repr")) {
        let hints = attribute.parse_args_with(Punctuated::<Meta, Token![,]>::parse_terminated)?;
        if hints.iter().any(|hint| hint.path().is_ident("packed")) {
            let message = "a packed type cannot be traced, since references must be aligned: \
                           put its plain data in a `Leaf`";
            return Err(Error::new_spanned(attribute, message));
        }
    }
    Ok(())
}
