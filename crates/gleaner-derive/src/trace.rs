//! `#[derive(Trace)]`.

use proc_macro2::{Span, TokenStream};
use quote::{format_ident, quote};
use syn::{Data, DeriveInput, Error, Fields, Meta, Result, Token, punctuated::Punctuated};

use crate::brand::Brand;

pub(crate) fn derive(input: &DeriveInput) -> Result<TokenStream> {
    refuse_packed(input)?;
    let name = &input.ident;
    let brand = Brand::of(&input.generics)?;
    let Brand { lifetime, other, .. } = &brand;
    let the_trait = quote!(::gleaner::Trace<#lifetime>);

    let (variants, shape): (Vec<(TokenStream, &Fields)>, _) = match &input.data {
        Data::Struct(data) => {
            let (members, types) = (data.fields.members(), data.fields.iter().map(|field| &field.ty));
            let shape = quote!(#(
                .with_member(::gleaner::__private::offset_of!(Self, #members), <#types as #the_trait>::SHAPE)
            )*);
            (vec![(quote!(Self), &data.fields)], shape)
        }
        Data::Enum(data) => {
            let types = data.variants.iter().flat_map(|variant| &variant.fields).map(|field| &field.ty);
            let variants = data.variants.iter().map(|variant| {
                let name = &variant.ident;
                (quote!(Self::#name), &variant.fields)
            });
            (variants.collect(), quote!(#(.with_alternative(<#types as #the_trait>::SHAPE))*))
        }
        Data::Union(data) => {
            let message = "a union cannot be traced, since nothing says which field it holds: use an enum";
            return Err(Error::new_spanned(data.union_token, message));
        }
    };

    // The patterns name every field, so one that another macro adds later is a compile error.
    let visit_fields = |method: TokenStream, borrow: TokenStream| {
        let arms = variants.iter().map(|(path, fields)| {
            let bindings: Vec<_> =
                (0..fields.len()).map(|at| format_ident!("__field{at}", span = Span::mixed_site())).collect();
            let (members, types) = (fields.members(), fields.iter().map(|field| &field.ty));
            quote!(#path { #(#members: #borrow #bindings),* } => {
                #(<#types as #the_trait>::#method(#bindings, __tracer);)*
            })
        });
        quote!(match *__this { #(#arms)* })
    };
    let trace = visit_fields(quote!(trace), quote!(ref));
    let update = visit_fields(quote!(update), quote!(ref mut));

    let generics = brand.impl_generics();
    let (impl_generics, _, impl_where) = generics.split_for_impl();
    let (own_generics, type_generics, own_where) = input.generics.split_for_impl();
    let (arguments, branded) = (brand.arguments(), brand.is_branded());
    Ok(quote! {
        #[automatically_derived]
        unsafe impl #impl_generics #the_trait for #name #type_generics #impl_where {
            type At<#other> = #name<#(#arguments),*>;
            const BRANDED: ::core::primitive::bool = #branded;
            const SHAPE: ::gleaner::__private::Shape = ::gleaner::__private::Shape::LEAF #shape;
            #[inline]
            fn trace(__this: &Self, __tracer: &mut ::gleaner::__private::Tracer<'_, '_>) { #trace }
            #[inline]
            fn update(__this: &mut Self, __tracer: &mut ::gleaner::__private::Tracer<'_, '_>) { #update }
        }

        #[automatically_derived]
        impl #own_generics ::gleaner::__private::TracedTypesCannotImplementDrop
            for #name #type_generics #own_where {}
    })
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
