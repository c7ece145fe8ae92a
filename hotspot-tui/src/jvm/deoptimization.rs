//! Why compiled code gave up, in HotSpot's own words.

use super::{JvmProcess, memory::Memory};
use crate::model::{Name, UNKNOWN};

const NAMES: &str = "_ZN14Deoptimization17_trap_reason_name";
// From `Deoptimization::make_trap_request`.
const ACTION_BITS: u32 = 3;
const REASON_BITS: u32 = 5;

/// Their numbers differ between JDKs.
#[derive(Default)]
pub struct TrapReasons(Vec<Name>);

impl TrapReasons {
    pub fn read(process: &JvmProcess) -> Self {
        let memory = &process.jvm.memory;
        let pointers = process.library.image.symbols(NAMES).next().and_then(|(_, table)| {
            let address = table.address.wrapping_add(process.library.bias);
            memory.array::<u64>(address, (table.size as usize / 8).min(1 << REASON_BITS), 1 << REASON_BITS)
        });
        let name = |pointer| memory.c_string(pointer).as_deref().unwrap_or(UNKNOWN).into();
        Self(pointers.into_iter().flatten().map(name).collect())
    }

    /// A request that is not negative is the index of a class that was not yet loaded.
    pub fn of(&self, request: i32) -> Name {
        if request >= 0 {
            return "unloaded".into();
        }
        let reason = (!request >> ACTION_BITS) & ((1 << REASON_BITS) - 1);
        self.0.get(reason as usize).cloned().unwrap_or_else(|| UNKNOWN.into())
    }
}
