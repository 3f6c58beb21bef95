//! The constants that make a misused field fail in `cargo check`. The messages are in `gleaner`'s `trace::misuse`.
//!
//! A constant inside a generic implementation is evaluated only when code is generated. So the checks are free-standing
//! constants, which cannot use the type's parameters. A field's spelling decides only which questions they ask. The
//! answers come from the type itself.

use proc_macro2::{Group, Ident, Span, TokenStream, TokenTree};
use quote::{ToTokens, quote, quote_spanned};
use syn::{DeriveInput, Error, GenericArgument, PathArguments, TraitBoundModifier, Type, TypeParamBound};

/// Rewrites the types in a declaration so that an item outside it, which lacks its parameters, can name them.
pub(crate) struct Outside<'a>(pub(crate) &'a DeriveInput);

impl Outside<'_> {
    /// Returns `tokens` with `'static` for the brand and `()` for each type parameter, or `None` if `()` might not be
    /// valid in place of some parameter.
    pub(crate) fn spell(&self, tokens: &impl ToTokens) -> Option<TokenStream> {
        let tokens: Vec<_> = tokens.to_token_stream().into_iter().collect();
        let is_mark = |at: usize, wanted| matches!(tokens.get(at), Some(TokenTree::Punct(mark)) if mark.as_char() == wanted);
        let spell_one = |(at, token): (usize, &TokenTree)| {
            let follows = |mark| is_mark(at.wrapping_sub(1), mark);
            Some(match token {
                TokenTree::Group(group) => {
                    let mut spelled = Group::new(group.delimiter(), self.spell(&group.stream())?);
                    spelled.set_span(group.span());
                    spelled.into_token_stream()
                }
                TokenTree::Ident(name) if follows('\'') && self.is_brand(name) => {
                    Ident::new("static", name.span()).into_token_stream()
                }
                TokenTree::Ident(name) if name == "Self" => self.own_type()?,
                TokenTree::Ident(name) if !follows('\'') && self.is_parameter(name) => {
                    let is_in_path = follows(':') || is_mark(at + 1, ':');
                    (self.takes_any_type(name) && !is_in_path).then(|| quote_spanned!(name.span()=> ()))?
                }
                other => other.into_token_stream(),
            })
        };
        tokens.iter().enumerate().map(spell_one).collect()
    }

    fn own_type(&self) -> Option<TokenStream> {
        let (name, (_, arguments, _)) = (&self.0.ident, self.0.generics.split_for_impl());
        self.spell(&quote!(#name #arguments))
    }

    pub(crate) fn mentions_brand(&self, tokens: &impl ToTokens) -> bool {
        let tokens: Vec<_> = tokens.to_token_stream().into_iter().collect();
        tokens.iter().enumerate().any(|(at, token)| match (token, tokens.get(at + 1)) {
            (TokenTree::Punct(mark), Some(TokenTree::Ident(name))) => {
                mark.as_char() == '\'' && self.is_brand(name)
            }
            (TokenTree::Ident(name), _) => name == "Self" && self.0.generics.lifetimes().next().is_some(),
            (TokenTree::Group(group), _) => self.mentions_brand(&group.stream()),
            _ => false,
        })
    }

    fn is_brand(&self, name: &Ident) -> bool {
        self.0.generics.lifetimes().any(|param| param.lifetime.ident == *name)
    }

    fn is_parameter(&self, name: &Ident) -> bool {
        let generics = &self.0.generics;
        generics.type_params().any(|param| param.ident == *name)
            || generics.const_params().any(|param| param.ident == *name)
    }

    fn takes_any_type(&self, name: &Ident) -> bool {
        let is_demand = |bound: &TypeParamBound| matches!(bound, TypeParamBound::Trait(bound) if matches!(bound.modifier, TraitBoundModifier::None));
        let generics = &self.0.generics;
        generics.where_clause.is_none()
            && generics.type_params().any(|param| param.ident == *name && !param.bounds.iter().any(is_demand))
    }

    /// A constant expression that says why a field of type `ty` would hide references, if it might.
    pub(crate) fn why_hidden(&self, ty: &Type) -> Option<TokenStream> {
        let mut questions = Vec::new();
        self.ask_about_parts(ty, None, &mut questions);
        (!questions.is_empty()).then(|| quote!(::gleaner::__private::first_misuse(&[#(#questions),*])))
    }

    /// A constant expression that says what else is wrong with `ty`. It is separate from `why_hidden` because it may
    /// depend on the shape of the type being derived, which in turn depends on that answer.
    pub(crate) fn misuse(&self, ty: &Type) -> Option<TokenStream> {
        self.probe(ty).map(|probe| quote!(#probe::MISUSE))
    }

    /// For each part of `ty` that mentions the brand, adds an expression that says whether the part hides its
    /// references.
    fn ask_about_parts(&self, ty: &Type, outer: Option<&TokenStream>, questions: &mut Vec<TokenStream>) {
        if !self.mentions_brand(ty) {
            return;
        }
        let probe = if matches!(ty, Type::Path(_) | Type::Reference(_)) { self.probe(ty) } else { None };
        questions.extend(probe.iter().map(|probe| match outer {
            Some(outer) => {
                quote!(if #outer::TRACES_KEYS { ::core::option::Option::None } else { #probe::HIDES })
            }
            None => quote!(#probe::HIDES),
        }));
        let outer = if matches!(ty, Type::Group(_) | Type::Paren(_)) { outer } else { probe.as_ref() };
        // The answer for a part depends on the type that wraps it, so skip the parts of a type that cannot be named.
        if probe.is_some() || !matches!(ty, Type::Path(_)) {
            parts(ty).into_iter().for_each(|part| self.ask_about_parts(part, outer, questions));
        }
    }

    fn probe(&self, ty: &Type) -> Option<TokenStream> {
        let probe = self.spell(ty).map(|spelled| applied(ty, "Probe", spelled))?;
        Some(quote!(<#probe>))
    }
}

fn parts(ty: &Type) -> Vec<&Type> {
    match ty {
        Type::Array(array) => vec![&array.elem],
        Type::Slice(slice) => vec![&slice.elem],
        Type::Group(group) => vec![&group.elem],
        Type::Paren(paren) => vec![&paren.elem],
        Type::Tuple(tuple) => tuple.elems.iter().collect(),
        Type::Path(path) => match path.path.segments.last().map(|last| &last.arguments) {
            Some(PathArguments::AngleBracketed(arguments)) => (arguments.args.iter())
                .filter_map(|each| if let GenericArgument::Type(ty) = each { Some(ty) } else { None })
                .collect(),
            _ => Vec::new(),
        },
        _ => Vec::new(),
    }
}

/// The spans of the first and last tokens of `ty`. Stable Rust cannot join spans, so to make an error underline the
/// whole type, the generated code must begin with the one and end with the other.
pub(crate) fn ends(ty: &Type) -> (Span, Span) {
    let first = Error::new_spanned(ty, "").span();
    (first, ty.to_token_stream().into_iter().last().map_or(first, |token| token.span()))
}

/// The private type `name` with `arguments`, whose errors point at `ty`.
pub(crate) fn applied(ty: &Type, name: &str, arguments: TokenStream) -> TokenStream {
    let (first, last) = ends(ty);
    let (name, close) = (Ident::new(name, first), quote_spanned!(last=> >));
    quote_spanned!(first=> ::gleaner::__private::#name<#arguments #close)
}

/// An item that fails to compile, pointing at `ty`, if the constant `answer` is a message.
pub(crate) fn refusal(ty: &Type, answer: &impl ToTokens) -> TokenStream {
    let (first, last) = ends(ty);
    let panic = quote_spanned!(first=> ::core::panic!);
    let arguments = quote_spanned!(last=> ("{}", __message));
    let message = Ident::new("__message", last);
    quote!(const _: () = if let ::core::option::Option::Some(#message) = #answer { #panic #arguments };)
}
