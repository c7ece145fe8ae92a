//! Exceptions.

use serde::Serialize;

use super::{
    rows::{Reporter, StackRow},
    stored::{Rows, StoredProfile, stored},
};
use crate::model::{Exceptions, Name, StackView};

stored! {
    #[derive(Default)]
    #[serde(default)]
    StoredExceptions for Exceptions {
        classes => classes: Rows<Name>,
        stacks => stacks: StoredProfile,
        is_estimated => is_estimated: bool,
    }
}

#[derive(Serialize)]
pub struct ExceptionsReport {
    total: u64,
    classes: Vec<ClassRow>,
    stacks: Vec<StackRow<Made>>,
}

#[derive(Serialize)]
struct ClassRow {
    name: Name,
    count: u64,
}

#[derive(Serialize)]
struct Made {
    class: Name,
    count: u64,
}

pub fn report(reporter: &Reporter) -> ExceptionsReport {
    let classes = &reporter.scene.figures.exceptions.classes;
    let wanted = classes.ranked().into_iter().filter(|(class, _)| reporter.wants(class));
    ExceptionsReport {
        total: classes.total().amount,
        classes: reporter.top(wanted, |(name, cost)| ClassRow { name: name.clone(), count: cost.amount }),
        stacks: reporter.stacks(StackView::Exceptions, None, |site, cost| Made {
            class: site.subject.clone(),
            count: cost.amount,
        }),
    }
}
