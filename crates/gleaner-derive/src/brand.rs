//! The generics of a `Trace` implementation, and the type as it is spelled under another brand.
//!
//! The *brand* is the lifetime of the references in a type. `Trace::At` names the same type with another lifetime in
//! its place, so the derive must rewrite the type's arguments, and repeat its bounds for the rewritten ones.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::visit_mut::{self, VisitMut};
use syn::{
    Error, GenericParam, Generics, Ident, Lifetime, PredicateType, Result, TraitBoundModifier, Type,
    TypeParamBound, WherePredicate, parse_quote,
};

/// How a type's parameters carry the brand: the lifetime of its references.
pub(crate) struct Brand {
    /// The type's own lifetime parameter, or a new one if it has none.
    pub(crate) lifetime: Lifetime,
    /// The parameter of `Trace::At`.
    pub(crate) other: Lifetime,
    declared: Generics,
    /// The type parameters that may hold references: all but those declared `'static`.
    branded_params: Vec<BrandedParam>,
}

struct BrandedParam {
    name: Ident,
    sized: bool,
}

impl Brand {
    pub(crate) fn of(declared: &Generics) -> Result<Self> {
        if let Some(second) = declared.lifetimes().nth(1) {
            let message = "a type in the heap has at most one lifetime: use the same one for every `Gc`";
            return Err(Error::new_spanned(second, message));
        }
        let predicates = predicates(declared);
        let has_bound = |name: &Ident, test: fn(&TypeParamBound) -> bool| {
            predicates.iter().any(|each| names(&each.bounded_ty, name) && each.bounds.iter().any(test))
        };
        let branded_params = declared
            .type_params()
            .filter(|param| !has_bound(&param.ident, is_static))
            .map(|param| BrandedParam {
                name: param.ident.clone(),
                sized: !has_bound(&param.ident, is_maybe),
            })
            .collect();
        let own = declared.lifetimes().next().map(|param| param.lifetime.clone());
        Ok(Self {
            lifetime: own.unwrap_or_else(|| parse_quote!('__gleaner_brand)),
            other: parse_quote!('__gleaner_other),
            declared: declared.clone(),
            branded_params,
        })
    }

    /// The declared generics, with the brand and the bounds that make [`Self::arguments`] well formed.
    pub(crate) fn impl_generics(&self) -> Generics {
        let Self { lifetime, other, .. } = self;
        let mut generics = self.declared.clone();
        if generics.lifetimes().next().is_none() {
            generics.params.insert(0, parse_quote!(#lifetime));
        }
        let clause = &mut generics.make_where_clause().predicates;
        for BrandedParam { name, sized } in &self.branded_params {
            let bound = if *sized { quote!(Trace) } else { quote!(Object) };
            clause.push(parse_quote!(#name: ::gleaner::#bound<#lifetime>));
        }
        for mut predicate in predicates(&self.declared) {
            predicate.bounds = predicate.bounds.into_iter().filter(|bound| !is_maybe(bound)).collect();
            let before = predicate.to_token_stream().to_string();
            Rebrand(self).visit_predicate_type_mut(&mut predicate);
            if predicate.to_token_stream().to_string() != before {
                predicate.lifetimes.get_or_insert_default().lifetimes.push(parse_quote!(#other));
                clause.push(WherePredicate::Type(predicate));
            }
        }
        generics
    }

    /// The type's generic arguments under the other brand.
    pub(crate) fn arguments(&self) -> impl Iterator<Item = TokenStream> {
        self.declared.params.iter().map(|param| match param {
            GenericParam::Lifetime(_) => self.other.to_token_stream(),
            GenericParam::Const(param) => param.ident.to_token_stream(),
            GenericParam::Type(param) => {
                match self.branded_params.iter().find(|each| each.name == param.ident) {
                    Some(branded) => self.rebranded(branded).to_token_stream(),
                    None => param.ident.to_token_stream(),
                }
            }
        })
    }

    /// The value of `Trace::BRANDED`. It depends on the parameters and not on the fields, so that the constant of a
    /// recursive type does not depend on itself.
    pub(crate) fn is_branded(&self) -> TokenStream {
        if self.declared.lifetimes().next().is_some() || self.branded_params.iter().any(|each| !each.sized) {
            return quote!(true);
        }
        let lifetime = &self.lifetime;
        let names = self.branded_params.iter().map(|branded| &branded.name);
        quote!(false #(|| <#names as ::gleaner::Trace<#lifetime>>::BRANDED)*)
    }

    fn rebranded(&self, BrandedParam { name, sized }: &BrandedParam) -> Type {
        let Self { lifetime, other, .. } = self;
        if *sized {
            parse_quote!(<#name as ::gleaner::Trace<#lifetime>>::At<#other>)
        } else {
            parse_quote!(<#name as ::gleaner::Object<#lifetime>>::Of<#other>)
        }
    }
}

/// Rewrites a bound so that it speaks of the type under the other brand.
struct Rebrand<'a>(&'a Brand);

impl VisitMut for Rebrand<'_> {
    fn visit_lifetime_mut(&mut self, lifetime: &mut Lifetime) {
        if *lifetime == self.0.lifetime {
            *lifetime = self.0.other.clone();
        }
    }

    fn visit_type_mut(&mut self, ty: &mut Type) {
        match self.0.branded_params.iter().find(|branded| names(ty, &branded.name)) {
            Some(branded) => *ty = self.0.rebranded(branded),
            None => visit_mut::visit_type_mut(self, ty),
        }
    }
}

/// Every bound on a type, whether written beside its parameter or after `where`.
fn predicates(generics: &Generics) -> Vec<PredicateType> {
    let beside = generics.type_params().filter(|param| !param.bounds.is_empty()).map(|param| {
        let (name, bounds) = (&param.ident, &param.bounds);
        parse_quote!(#name: #bounds)
    });
    let after = generics.where_clause.iter().flat_map(|clause| clause.predicates.iter().cloned());
    let on_type = |predicate| if let WherePredicate::Type(inner) = predicate { Some(inner) } else { None };
    beside.chain(after).filter_map(on_type).collect()
}

fn names(ty: &Type, name: &Ident) -> bool {
    matches!(ty, Type::Path(path) if path.qself.is_none() && path.path.is_ident(name))
}

fn is_static(bound: &TypeParamBound) -> bool {
    matches!(bound, TypeParamBound::Lifetime(lifetime) if lifetime.ident == "static")
}

fn is_maybe(bound: &TypeParamBound) -> bool {
    matches!(bound, TypeParamBound::Trait(bound) if matches!(bound.modifier, TraitBoundModifier::Maybe(_)))
}
