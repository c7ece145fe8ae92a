//! Plain bytes, on their way into and out of maps.

use bytemuck::Pod;

#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Plain<T>(pub T);

// SAFETY: both traits promise that any bytes make a valid value.
unsafe impl<T: Pod> aya::Pod for Plain<T> {}

pub fn split<T: Pod>(bytes: &[u8]) -> Option<(T, &[u8])> {
    bytes.split_at_checked(size_of::<T>()).map(|(head, rest)| (bytemuck::pod_read_unaligned(head), rest))
}
