//! Lists the descriptors of the traced processes, with the kernel's counts of who else has each file open.

use tracer_common::kernel::{FileOffsets, MISSING, OpenFile, PIPEFS_MAGIC, SOCKFS_MAGIC, Socket};

use crate::maps;
use crate::snapshot::IteratorMeta;
use crate::sys::{self, member};
use crate::task::Task;

const AF_UNIX: u16 = 1;

#[unsafe(no_mangle)]
// SAFETY: `FileOffsets` is plain data, for which zeros are valid.
static FILE_OFFSETS: FileOffsets = unsafe { core::mem::zeroed() };

/// The read is volatile because the tracer replaces the zeros that the compiler sees.
macro_rules! offset {
    ($field:ident) => {
        // SAFETY: a reference is valid for reads.
        unsafe { core::ptr::read_volatile(&FILE_OFFSETS.$field) }
    };
}

/// The kernel's `bpf_iter__task_file`.
#[repr(C)]
pub struct FileContext {
    meta: &'static IteratorMeta,
    task: u64,
    fd: u32,
    file: u64,
}

#[unsafe(no_mangle)]
#[unsafe(link_section = "iter/task_file")]
pub extern "C" fn list_files(context: &FileContext) -> i32 {
    let task = Task(sys::address_of(context.task as *const u8));
    let file = sys::address_of(context.file as *const u8);
    if file == 0 || offset!(task_files) == 0 {
        return 0;
    }
    let pid = task.pid();
    if maps::process(pid).is_none() {
        return 0;
    }
    let mut record = OpenFile { pid, fd: context.fd, file, ..OpenFile::default() };
    record.table = member(task.0, offset!(task_files));
    record.table_users = member::<u32>(record.table, offset!(table_users)) as u64;
    let stored: u64 = member(file, offset!(file_references));
    record.references = stored.wrapping_add(offset!(references_bias) as u64).wrapping_sub(1);
    record.mode = member(file, offset!(file_mode));
    record.flags = member(file, offset!(file_flags));
    record.inode = member(file, offset!(file_inode));
    record.inode_number = member(record.inode, offset!(inode_number));
    record.file_system = member(member(record.inode, offset!(inode_superblock)), offset!(superblock_magic));
    let private: u64 = member(file, offset!(file_private));
    if record.file_system == PIPEFS_MAGIC {
        record.readers = member(private, offset!(pipe_readers));
        record.writers = member(private, offset!(pipe_writers));
    } else if record.file_system == SOCKFS_MAGIC {
        describe_socket(member(private, offset!(socket_sock)), &mut record.socket);
    }
    sys::write_record(context.meta.output, &record);
    0
}

#[inline(always)]
fn describe_socket(sock: u64, out: &mut Socket) {
    out.family = member(sock, offset!(sock_family));
    out.protocol = member(sock, offset!(sock_protocol));
    out.state = member::<u8>(sock, offset!(sock_state)) as u32;
    out.receive_timeout = member(sock, offset!(sock_receive_timeout));
    out.send_timeout = member(sock, offset!(sock_send_timeout));
    if out.family == AF_UNIX {
        if offset!(unix_peer) != MISSING {
            let peer = member(member(sock, offset!(unix_peer)), offset!(sock_socket));
            out.peer_file = member(peer, offset!(socket_file));
        }
        return;
    }
    out.unsent = member(sock, offset!(sock_unsent));
    out.network = member(sock, offset!(sock_network));
    sys::read_kernel_into(&mut out.ports, sock.wrapping_add(offset!(sock_ports) as u64));
    sys::read_kernel_into(&mut out.addresses, sock.wrapping_add(offset!(sock_addresses) as u64));
    if offset!(sock_ipv6_addresses) != MISSING {
        sys::read_kernel_into(
            &mut out.ipv6_addresses,
            sock.wrapping_add(offset!(sock_ipv6_addresses) as u64),
        );
    }
}
