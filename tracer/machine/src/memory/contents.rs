//! Reads and writes guest memory on the guest's terms.

use std::ops::Range;

use racewit_format::Addr;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::undo::UndoLog;
use super::{
    BadAddress, KNOWN_PAGES, Memory, PAGE, Protection, Region, Sharing, WINDOW, pages, span, whole_pages,
};

use crate::Access;

impl Memory {
    /// About how many pages a rollback has to put back. A long range is mostly one that was set aside whole.
    pub fn pages_to_restore(&self) -> u64 {
        self.undo.as_ref().map_or(0, UndoLog::pages)
    }

    /// Starts or stops noting the reads and writes that are made through this type, as a kernel would
    /// make them. [`Memory::slice`] and [`Memory::tail`] go unnoted.
    pub fn keep_notes(&mut self, on: bool) {
        self.notes = on.then(Default::default);
    }

    /// The accesses since the last call, in order.
    pub fn take_notes(&self) -> Vec<Access> {
        self.notes.as_ref().map(|notes| notes.take()).unwrap_or_default()
    }

    #[inline]
    fn note(&self, access: Access) {
        if let Some(notes) = &self.notes {
            notes.borrow_mut().push(access);
        }
    }

    /// The bytes at `address`, if the guest may read them and no other process can change them.
    #[inline]
    pub fn slice(&self, address: Addr, length: u64) -> Result<&[u8], BadAddress> {
        if length == 0 {
            return Ok(&[]);
        }
        let direct = |region: &Region| region.protection.readable() && region.sharing != Sharing::Shared;
        let (page, known) = (address.0 / PAGE, &self.readable[(address.0 / PAGE) as usize % KNOWN_PAGES]);
        if known.get() != page || length > PAGE - address.0 % PAGE {
            if address >= WINDOW.end || !self.all(span(address, length), direct) {
                return Err(BadAddress);
            }
            known.set(page);
        }
        // SAFETY: the range is mapped readable, and changing it takes `&mut self`.
        Ok(unsafe { std::slice::from_raw_parts(address.0 as *const u8, length as usize) })
    }

    /// The readable bytes from `address` to the end of its region, at most `limit` of them.
    pub fn tail(&self, address: Addr, limit: u64) -> &[u8] {
        let length = self.region(address).map_or(0, |(extent, _)| limit.min(extent.end - address));
        self.slice(address, length).unwrap_or_default()
    }

    /// The same to the end of its page, which is much quicker.
    #[inline]
    pub fn rest_of_page(&self, address: Addr, limit: u64) -> &[u8] {
        self.slice(address, limit.min(PAGE - address.0 % PAGE)).unwrap_or_default()
    }

    /// The length of the string at `address`, or `limit` if it is no shorter.
    pub fn string_length(&self, address: Addr, limit: u64) -> Result<u64, BadAddress> {
        let mut length = 0;
        while length < limit {
            let tail = self.rest_of_page(address + length, limit - length);
            let string = std::ffi::CStr::from_bytes_until_nul(tail);
            let seen = string.as_ref().map_or(tail.len(), |string| string.count_bytes() + 1);
            self.note(Access::read(address + length, seen as u64));
            match string {
                Ok(string) => return Ok(length + string.count_bytes() as u64),
                Err(_) if tail.is_empty() => return Err(BadAddress),
                Err(_) => length += tail.len() as u64,
            }
        }
        Ok(limit)
    }

    /// Reads memory. Of shared memory it gives this process's last view.
    pub fn read(&self, address: Addr, into: &mut [u8]) -> Result<(), BadAddress> {
        self.note(Access::read(address, into.len() as u64));
        if let Ok(bytes) = self.slice(address, into.len() as u64) {
            into.copy_from_slice(bytes);
            return Ok(());
        }
        let range = span(address, into.len() as u64);
        if address >= WINDOW.end || !self.all(range.clone(), |region| region.protection.readable()) {
            return Err(BadAddress);
        }
        pages::protect(&whole_pages(&range), Protection::DATA);
        // SAFETY: the range is mapped and now accessible.
        into.copy_from_slice(unsafe { pages::bytes(&range) });
        self.apply_protection(&whole_pages(&range));
        Ok(())
    }

    /// Shows `look` a mapped, page-aligned range, whatever its protection.
    pub fn inspect(&mut self, range: &Range<Addr>, look: impl FnOnce(&[u8])) {
        assert!(self.all(range.clone(), |_| true));
        pages::protect(range, Protection(1));
        // SAFETY: the range is mapped and now readable, and `self` is borrowed meanwhile.
        look(unsafe { pages::bytes(range) });
        self.apply_protection(range);
    }

    pub fn get<T: FromBytes + IntoBytes>(&self, address: Addr) -> Result<T, BadAddress> {
        if self.notes.is_none()
            && let Ok(Ok(value)) = self.slice(address, size_of::<T>() as u64).map(T::read_from_bytes)
        {
            return Ok(value);
        }
        let mut value = T::new_zeroed();
        self.read(address, value.as_mut_bytes())?;
        Ok(value)
    }

    pub fn put<T: IntoBytes + Immutable + ?Sized>(
        &mut self,
        address: Addr,
        value: &T,
    ) -> Result<(), BadAddress> {
        let range = span(address, size_of_val(value) as u64);
        let direct = |region: &Region| region.protection.writable() && region.sharing != Sharing::Shared;
        if range.is_empty() {
            Ok(())
        } else if self.all(range.clone(), direct) {
            self.note(Access::write(address, range.end - address));
            self.before_write(&whole_pages(&range));
            // SAFETY: the guest may write the range, and `before_write` has lifted our protection.
            unsafe { pages::write(address, value.as_bytes()) };
            Ok(())
        } else if self.all(range, |region| region.protection.writable()) {
            self.overwrite(address, value.as_bytes())
        } else {
            Err(BadAddress)
        }
    }

    /// Writes mapped memory, whatever its protection.
    pub fn overwrite(&mut self, address: Addr, bytes: &[u8]) -> Result<(), BadAddress> {
        let range = span(address, bytes.len() as u64);
        if range.is_empty() || !self.all(range.clone(), |region| !region.pristine) {
            return Err(BadAddress);
        }
        self.note(Access::write(address, bytes.len() as u64));
        let pages = whole_pages(&range);
        self.before_write(&pages);
        pages::protect(&pages, Protection::DATA);
        // SAFETY: the range is mapped and now accessible.
        unsafe { pages::write(address, bytes) };
        self.apply_protection(&pages);
        Ok(())
    }
}
