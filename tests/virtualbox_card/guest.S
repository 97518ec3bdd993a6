# A boot sector that makes the port and memory accesses which it finds in a mailbox. That is the whole guest.
        .code16
        .set MAILBOX, 0x200000
        .set REQUEST, MAILBOX           # 0 when done, or else the number of a routine below, from 1
        .set ADDRESS, MAILBOX + 4
        .set VALUE, MAILBOX + 8
        .set RUNNING, MAILBOX + 12

        cli
        xor %ax, %ax
        mov %ax, %ds
        mov %ax, %ss
        mov $0x7c00, %sp
        ljmp $0, $start

start:  in $0x92, %al                   # address line 20
        or $2, %al
        out %al, $0x92
        lgdt gdt_pointer                # FS keeps its limit of 4 GiB after a visit to protected mode
        mov %cr0, %eax
        inc %eax
        mov %eax, %cr0
        mov $8, %bx
        mov %bx, %fs
        dec %eax
        mov %eax, %cr0

        movl $tick, 8 * 4               # only the timer interrupts, 2,000 times a second
        mov $0xfe, %al
        out %al, $0x21
        mov $0x34, %al
        out %al, $0x43
        mov $597, %ax
        out %al, $0x40
        mov %ah, %al
        out %al, $0x40
        sti
        addr32 movl $1, %fs:RUNNING

sleep:  hlt
        addr32 mov %fs:REQUEST, %bx
        test %bx, %bx
        jz sleep
        addr32 mov %fs:ADDRESS, %edx
        addr32 mov %fs:VALUE, %eax
        shl $3, %bx
        add $routines - 8, %bx
        call *%bx
        addr32 mov %eax, %fs:VALUE
        addr32 movl $0, %fs:REQUEST
        jmp sleep

tick:   push %ax
        mov $0x20, %al
        out %al, $0x20
        pop %ax
        iret

        .macro routine access:vararg
        .balign 8
        \access
        ret
        .endm

        .balign 8
routines:
        .irp register, %al, %ax, %eax
        routine mov %fs:(%edx), \register
        routine mov \register, %fs:(%edx)
        routine in %dx, \register
        routine out \register, %dx
        .endr

gdt:    .quad 0, 0x00cf92000000ffff
gdt_pointer:
        .word 15
        .long gdt

        .org 510
        .word 0xaa55
