//! Decides which events get the detail that costs: a stack, or a record of their own.
//!
//! A budget is a time. Each use pushes it further ahead of the clock, and the lead is the debt.

use tracer_common::kernel::Budgets;

use crate::sys;

/// A thread earns one stack for what is notable in this time, and one record of a short wait for a lock.
const INTERVAL_NS: u64 = 1_000_000;
/// How many of either it can save up.
const BURST: u64 = 256;
/// It earns one stack for a routine wait in this time.
const ROUTINE_INTERVAL_NS: u64 = 50_000_000;
/// Between these debts, counted in stacks, the chance of one more falls from certain to none.
const ROUTINE_DEBT: core::ops::Range<u64> = 128..256;

#[derive(Clone, Copy)]
pub enum Priority {
    /// Something that has not been seen lately. It may use the whole budget.
    New,
    /// More of the same, which must leave half the budget for what is new.
    Repeat,
}

#[inline(always)]
fn spend(budget: &mut u64, time: u64, cost: u64, limit: u64) -> bool {
    let debt = budget.saturating_sub(time);
    if debt < limit {
        *budget = time.wrapping_add(debt).wrapping_add(cost);
    }
    debt < limit
}

#[inline(always)]
pub fn notable_stack(budgets: &mut Budgets, time: u64, priority: Priority) -> bool {
    let limit = match priority {
        Priority::New => BURST * INTERVAL_NS,
        Priority::Repeat => BURST / 2 * INTERVAL_NS,
    };
    spend(&mut budgets.notable_stacks, time, INTERVAL_NS, limit)
}

/// It draws lots. Taking the first wait that the budget allows would favour those that follow a long one.
#[inline(always)]
pub fn routine_stack(budgets: &mut Budgets, time: u64) -> bool {
    let (least, most) = (ROUTINE_DEBT.start * ROUTINE_INTERVAL_NS, ROUTINE_DEBT.end * ROUTINE_INTERVAL_NS);
    let limit = least + (((most - least) * (sys::mix(0, time) >> 48)) >> 16);
    spend(&mut budgets.routine_stacks, time, ROUTINE_INTERVAL_NS, limit)
}

#[inline(always)]
pub fn lock_record(budgets: &mut Budgets, time: u64) -> bool {
    spend(&mut budgets.lock_records, time, INTERVAL_NS, BURST * INTERVAL_NS)
}
