//! A probed instruction: what a hit there means, and where its arguments are.

pub const MAX_OPERANDS: usize = 9;
/// For one JVM.
pub const MAX_SITES: u32 = 2048;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Role {
    /// Only reported, with its arguments.
    Plain,
    /// Arguments: class, the object's bytes, the TLAB's bytes, thread, object. The last two may be 0.
    NewTlab,
    /// The same, with no TLAB.
    OutsideTlab,
    /// Where `NewTlab` gives no object. Arguments: the TLAB's start, its top, its size in words.
    TlabFill,
    /// Arguments: the object, and its size in words or 0.
    Object,
    MethodEntry,
    MethodReturn,
    WaitBegin,
    WaitEnd,
    /// A virtual thread leaves its carrier.
    Unmount,
    /// Its frames are about to be brought back.
    Remount,
    /// It has tried again for the monitor that it waits for.
    MonitorRetried,
    ObjectWait,
    ObjectWaited,
    Notify,
    NotifyAll,
    SafepointBegin,
    SafepointEnd,
    /// The first argument tells one kind of VM operation from another.
    OperationBegin,
    OperationEnd,
    ManagerBegin,
    /// `gc_end` is entered; the pools' use is known only when it returns.
    ManagerEnding,
    ManagerEnd,
    PoolBegin,
    PoolEnd,
    CompileBegin,
    CompileEnd,
    /// The argument is the `CodeBlob*` that is about to be freed.
    CodeFreed,
    UncommonTrap,
    /// A frame returns into code that was thrown out meanwhile.
    Invalidated,
    Exception,
    ClassLoaded,
    ClassUnloaded,
    ThreadStart,
    ThreadStop,
    /// The JVM's memory is about to go, so the reader is woken at once.
    Shutdown,
}

pub mod operand_kind {
    pub const CONSTANT: u8 = 0;
    pub const REGISTER: u8 = 1;
    pub const MEMORY: u8 = 2;
}

plain! {
    pub struct Operand {
        /// The constant, or the displacement from the register.
        pub value: i64,
        /// The register's place in `struct pt_regs`, in bytes.
        pub register: u32,
        pub kind: u8,
        /// 64 less the operand's width in bits.
        pub unused_bits: u8,
        pub signed: u16,
    }

    pub struct ProbeSite {
        pub role: u32,
        pub operand_count: u32,
        /// A bit for each argument: see `set_texts`.
        pub texts: u16,
        /// The texts are in scratch memory, so they are copied at every hit.
        pub texts_are_fleeting: u16,
        /// The first argument is a `Klass*`, to be reported as its name, its length and itself.
        pub takes_klass: u16,
        /// Its `HookKind`.
        pub hook: u16,
        /// What began before this time may have ended unseen. `OFF` while the site is being detached, which can
        /// take far longer than it was to be on.
        pub on_since: u64,
        /// About what a hit costs, all told. 0 if no alarm is to be raised for it.
        pub hit_ns: u64,
        pub operands: [Operand; MAX_OPERANDS],
    }
}

impl ProbeSite {
    pub const OFF: u64 = u64::MAX;

    /// Each of these arguments points to a text, whose length is the next argument.
    pub fn set_texts(&mut self, arguments: &[usize]) {
        self.texts = arguments.iter().map(|index| 1 << index).sum();
    }

    #[inline(always)]
    pub fn has_text_at(&self, argument: usize) -> bool {
        self.texts >> argument & 1 != 0
    }

    #[inline(always)]
    pub fn is(&self, role: Role) -> bool {
        self.role == role as u32
    }
}

impl Operand {
    /// Reads as 0.
    pub const NONE: Self =
        Self { value: 0, register: 0, kind: operand_kind::CONSTANT, unused_bits: 0, signed: 0 };

    /// Cuts a raw word down to the operand's width, and extends it again.
    #[inline(always)]
    pub fn extend(&self, raw: u64) -> u64 {
        let unused = self.unused_bits & 63;
        // Without a branch, each of which doubles the verifier's work.
        let sign = u64::from(self.signed & 1) << (63 - unused);
        ((raw << unused >> unused) ^ sign).wrapping_sub(sign)
    }
}
