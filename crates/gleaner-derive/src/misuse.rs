//! The constants that make a misused field fail in `cargo check`. `gleaner`'s module of the same name has the
//! messages. A type's spelling says only which questions to ask: the answers come from the type itself.

use proc_macro2::{Group, Ident, TokenStream, TokenTree};
use quote::{ToTokens, quote, quote_spanned};
use syn::{DeriveInput, Error, GenericArgument, PathArguments, Type};

/// Spells the types in a declaration so that an item outside it can name them.
pub(crate) struct Outside<'a>(pub(crate) &'a DeriveInput);

impl Outside<'_> {
    /// `tokens` with `'static` for the brand, unless they depend on another parameter.
    pub(crate) fn spell(&self, tokens: &impl ToTokens) -> Option<TokenStream> {
        let mut is_lifetime = false;
        let spell_one = |token: TokenTree| {
            let is_quote = matches!(&token, TokenTree::Punct(mark) if mark.as_char() == '\'');
            let follows_quote = std::mem::replace(&mut is_lifetime, is_quote);
            Some(match token {
                TokenTree::Group(group) => {
                    let mut spelled = Group::new(group.delimiter(), self.spell(&group.stream())?);
                    spelled.set_span(group.span());
                    spelled.into_token_stream()
                }
                TokenTree::Ident(name) if follows_quote && self.is_brand(&name) => {
                    Ident::new("static", name.span()).into_token_stream()
                }
                TokenTree::Ident(name) if name == "Self" => self.own_type()?,
                TokenTree::Ident(name) if !follows_quote && self.is_parameter(&name) => return None,
                other => other.into_token_stream(),
            })
        };
        tokens.to_token_stream().into_iter().map(spell_one).collect()
    }

    pub(crate) fn own_type(&self) -> Option<TokenStream> {
        let (name, (_, arguments, _)) = (&self.0.ident, self.0.generics.split_for_impl());
        self.spell(&quote!(#name #arguments))
    }

    pub(crate) fn mentions_brand(&self, tokens: &impl ToTokens) -> bool {
        let tokens: Vec<_> = tokens.to_token_stream().into_iter().collect();
        tokens.iter().enumerate().any(|(at, token)| match (token, tokens.get(at + 1)) {
            (TokenTree::Punct(mark), Some(TokenTree::Ident(name))) => {
                mark.as_char() == '\'' && self.is_brand(name)
            }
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

    /// A constant expression that says why a field of type `ty` would hide references, if it might.
    pub(crate) fn why_hidden(&self, ty: &Type) -> Option<TokenStream> {
        let mut questions = Vec::new();
        self.ask_about_parts(ty, None, &mut questions);
        (!questions.is_empty()).then(|| quote!(::gleaner::__private::first_misuse(&[#(#questions),*])))
    }

    /// One that says what else is wrong with it. That may depend on the shape of the type being derived.
    pub(crate) fn misuse(&self, ty: &Type) -> Option<TokenStream> {
        self.probe(ty).map(|probe| quote!(#probe::MISUSE))
    }

    /// Asks of each part of `ty` that has the brand in it whether it hides its references.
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
        // A part is judged together with what wraps it, so not if that cannot be named.
        if probe.is_some() || !matches!(ty, Type::Path(_)) {
            parts(ty).into_iter().for_each(|part| self.ask_about_parts(part, outer, questions));
        }
    }

    fn probe(&self, ty: &Type) -> Option<TokenStream> {
        self.spell(ty).map(|ty| quote!(<::gleaner::__private::Probe<#ty>>))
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

/// An item that fails to compile, pointing at `ty`, if the constant `answer` is a message.
pub(crate) fn refusal(ty: &Type, answer: &impl ToTokens) -> TokenStream {
    // On stable Rust, only an expression's own first and last tokens can give it a span of several.
    let last = ty.to_token_stream().into_iter().last().map(|token| token.span());
    let first = Error::new_spanned(ty, "").span();
    let panic = quote_spanned!(first=> ::core::panic!);
    let arguments = quote_spanned!(last.unwrap_or(first)=> ("{}", __message));
    let message = Ident::new("__message", last.unwrap_or(first));
    quote!(const _: () = if let ::core::option::Option::Some(#message) = #answer { #panic #arguments };)
}
