//! The parts of a walk that only virtual threads need. In a chunk, what points into the stack is a distance in words.

use hotspot_common::chunks::BELOW_SP;

use super::{Arrival, Walk};
use crate::jvm::{
    arch::{self, InterpretedFrame, Position},
    memory::{Copied, Memory},
};

const MAX_MONITORS: usize = 16;
const MONITOR_BYTES: usize = 16;

fn words_from(address: u64, distance: u64) -> u64 {
    address.wrapping_add(distance.wrapping_mul(8))
}

impl<M: Memory> Walk<'_, M> {
    pub(super) fn through_chunks(&mut self) -> Option<()> {
        for chunk in self.sample.chunks {
            self.stack = Copied { start: chunk.frames.start, bytes: &chunk.frames.bytes };
            self.chunk_bottom = Some(chunk.bottom);
            let top = self.in_chunk(chunk.frames.start.wrapping_add(BELOW_SP))?;
            if self.climb(top, Arrival::FromAnchor).is_none() {
                break;
            }
        }
        self.walked.is_of_virtual_thread().then_some(())
    }

    /// The frame whose stack pointer this is.
    pub(super) fn in_chunk(&mut self, sp: u64) -> Option<Position> {
        if let Some(bottom) = self.chunk_bottom.filter(|&bottom| sp >= bottom.saturating_sub(BELOW_SP)) {
            return Some(Position::caller(0, bottom, 0));
        }
        let fp_slot = arch::saved_fp_slot(sp);
        Some(Position::caller(
            self.word(arch::anchor_pc_slot(sp))?,
            sp,
            words_from(fp_slot, self.word(fp_slot)?),
        ))
    }

    pub(super) fn interpreted_sender_in_chunk(
        &mut self,
        at: Position,
        slots: &InterpretedFrame,
        bottom: u64,
    ) -> Option<Position> {
        if words_from(at.fp, self.word(slots.locals)?).wrapping_add(8) >= bottom {
            return Some(Position::caller(0, bottom, 0));
        }
        let sp = words_from(at.fp, self.word(slots.sender_sp)?);
        Some(Position { sp, ..self.in_chunk(arch::sender_sp(slots.return_pc))? })
    }

    pub(super) fn holds_monitor(&mut self, at: Position, slots: &InterpretedFrame) -> bool {
        let Some(word) = self.word(slots.monitors) else { return false };
        // From JDK 22 it is a distance on the thread's own stack too.
        let newest = if (word as i64) < 0 { words_from(at.fp, word) } else { word };
        let mut monitors = (newest..slots.monitors).step_by(MONITOR_BYTES).take(MAX_MONITORS);
        monitors.any(|monitor| self.word(monitor.wrapping_add(8)).is_some_and(|object| object != 0))
    }
}
