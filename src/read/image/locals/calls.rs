//! Call sites. An optimised function may keep an argument nowhere, while its caller can still tell what it passed.

use gimli::{DwTag, constants as dw};

use super::{Expression, Parameter, Scope};
use crate::read::image::dwarf::{DebugInfo, Entry, text_of};
use crate::read::image::symbols::Symbols;

const CALL_SITES: &[DwTag] = &[dw::DW_TAG_call_site, dw::DW_TAG_GNU_call_site];
/// How many functions are searched for a way back through tail calls.
const MAX_TAIL_CALLEES: usize = 64;

pub struct Call {
    pub callee: Callee,
    /// The parameters that the call sets, each with an expression for its value in the caller's frame.
    pub arguments: Vec<(Parameter, Expression)>,
}

pub enum Callee {
    /// A file address within the callee.
    At(u64),
    /// The callee's symbol, where DWARF gives no address for it.
    Named(String),
    /// For an indirect call, an expression for the callee's address in the caller's frame.
    Computed(Expression),
}

impl Scope {
    /// The call that the scope's instruction makes. It is found only if the scope's address is the return address less
    /// one.
    pub fn call(&self) -> Option<&Call> {
        let read = || {
            let return_address =
                |site: &Entry| site.address(dw::DW_AT_call_return_pc).or_else(|| site.address(dw::DW_AT_low_pc));
            let mut sites = self.function.descendants_tagged(CALL_SITES);
            let site = sites.find(|site| return_address(site) == self.address.checked_add(1) && !is_tail_call(site))?;
            Some(Call { callee: callee_of(&site)?, arguments: site.children().iter().filter_map(argument).collect() })
        };
        self.call.get_or_init(read).as_ref()
    }

    pub(in crate::read::image) fn may_be_reentered(&self, info: &DebugInfo, symbols: &Symbols) -> bool {
        *self.may_be_reentered.get_or_init(|| self.has_way_back(info, symbols).unwrap_or(true))
    }

    /// Whether tail calls lead from the function back to itself. `None` if the debug information does not tell.
    fn has_way_back(&self, info: &DebugInfo, symbols: &Symbols) -> Option<bool> {
        let complete_lists = [
            dw::DW_AT_call_all_calls,
            dw::DW_AT_call_all_tail_calls,
            dw::DW_AT_GNU_all_call_sites,
            dw::DW_AT_GNU_all_tail_call_sites,
        ];
        let mut reached = vec![self.function.clone()];
        for index in 0..MAX_TAIL_CALLEES {
            let Some(function) = reached.get(index).cloned() else { return Some(false) };
            if !complete_lists.iter().any(|&flag| function.has(flag)) {
                return None;
            }
            for site in function.descendants_tagged(CALL_SITES).filter(is_tail_call) {
                let addresses = match callee_of(&site)? {
                    Callee::At(address) => vec![address],
                    // A function of another module is taken not to jump back.
                    Callee::Named(symbol) => symbols.functions_named(&symbol).collect(),
                    Callee::Computed(_) => return None,
                };
                for address in addresses {
                    let callee = info.function_at(address)?;
                    match reached.iter().position(|known| known.reference() == callee.reference()) {
                        Some(0) => return Some(true),
                        Some(_) => {}
                        None => reached.push(callee),
                    }
                }
            }
        }
        None
    }
}

fn is_tail_call(site: &Entry) -> bool {
    site.has(dw::DW_AT_call_tail_call) || site.has(dw::DW_AT_GNU_tail_call)
}

/// The expression in an attribute that has one name in DWARF 5, and another in gcc's extension of DWARF 4.
fn expression(entry: &Entry, names: [gimli::DwAt; 2]) -> Option<Expression> {
    Some(Expression::new(names.into_iter().find_map(|name| entry.value(name))?.exprloc_value()?, &entry.unit))
}

fn callee_of(site: &Entry) -> Option<Callee> {
    let Some(origin) = site.follow(dw::DW_AT_call_origin).or_else(|| site.follow(dw::DW_AT_abstract_origin)) else {
        return expression(site, [dw::DW_AT_call_target, dw::DW_AT_GNU_call_site_target]).map(Callee::Computed);
    };
    let origin = origin.entry()?;
    let symbol = || {
        let names = [dw::DW_AT_linkage_name, dw::DW_AT_MIPS_linkage_name, dw::DW_AT_name];
        names.into_iter().find_map(|name| origin.holder_of(name)?.string(name))
    };
    origin.ranges().next().map(|range| Callee::At(range.start)).or_else(|| Some(Callee::Named(text_of(&symbol()?))))
}

fn argument(entry: &Entry) -> Option<(Parameter, Expression)> {
    let parameter = match expression(entry, [dw::DW_AT_location; 2]).and_then(|location| location.only_operation()) {
        Some(gimli::Operation::Register { register }) => Parameter::Register(register.0),
        _ => Parameter::Dropped(
            entry.follow(dw::DW_AT_call_parameter).or_else(|| entry.follow(dw::DW_AT_abstract_origin))?,
        ),
    };
    Some((parameter, expression(entry, [dw::DW_AT_call_value, dw::DW_AT_GNU_call_site_value])?))
}
