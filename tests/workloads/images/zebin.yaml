# For yaml2obj: the kinds of ZEBIN that the installed ocloc does not write.
--- !ELF
FileHeader:
  Class: ELFCLASS[[BITS]]
  Data: ELFDATA2[[ORDER]]
  Type: [[TYPE]]
Sections:
  - { Name: .text.scale, Type: SHT_PROGBITS }
  - { Name: .text.shift, Type: SHT_PROGBITS }
  - { Name: .text.Intel_Symbol_Table_Void_Program, Type: SHT_PROGBITS }
  - { Name: [[INFO]], Type: SHT_PROGBITS }
  - Name: .note.intelgt.compat
    Type: SHT_NOTE
    AddressAlign: 4
    Notes:
      - { Name: IntelGT, Type: 6, Desc: "[[IP_VERSION]]" }
