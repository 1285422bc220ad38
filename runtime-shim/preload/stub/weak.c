// A program may test a weak reference to learn whether it has a vendor's library. The loader has
// bound that to our export, so where there is no such library it is made null again.
#include "stub.h"

#include <elf.h>
#include <link.h>
#include <sys/auxv.h>
#include <sys/mman.h>

struct tables {
  const ElfW(Sym) *symbols;
  const char *strings;
  const uint32_t *hashes;
  const ElfW(Rela) *relocations;
  size_t relocation_bytes;
};

static struct tables tables_of(const struct link_map *object) {
  struct tables it = {0};
  for (const ElfW(Dyn) *entry = object->l_ld; entry && entry->d_tag; entry++) {
    // The loader adds the base, except in the kernel's own library.
    uintptr_t value = entry->d_un.d_ptr;
    const void *address = (void *)(value < object->l_addr ? value + object->l_addr : value);
    if (entry->d_tag == DT_SYMTAB) it.symbols = address;
    if (entry->d_tag == DT_STRTAB) it.strings = address;
    if (entry->d_tag == DT_GNU_HASH) it.hashes = address;
    if (entry->d_tag == DT_RELA) it.relocations = address;
    if (entry->d_tag == DT_RELASZ) it.relocation_bytes = value;
  }
  return it;
}

// The symbols that an object needs come before those that its hash table has. A table that has none
// does not say where that is.
static uint32_t end_of_needed(const struct tables *it) {
  if (!it->relocations) return 0;
  if (it->hashes && it->hashes[1] > 1) return it->hashes[1];
  uint32_t end = 0;
  for (size_t at = 0; at < it->relocation_bytes / sizeof *it->relocations; at++)
    if (ELF64_R_SYM(it->relocations[at].r_info) >= end) end = ELF64_R_SYM(it->relocations[at].r_info) + 1;
  return end;
}

// Clears the word at `slot` if it is this object's, through the loader's seal.
static int clear(struct dl_phdr_info *object, size_t size, void *slot) {
  (void)size;
  uintptr_t mask = ~(getauxval(AT_PAGESZ) - 1), page = (uintptr_t)slot & mask;
  int is_data = 0, is_sealed = 0;
  for (const ElfW(Phdr) *it = object->dlpi_phdr; it < object->dlpi_phdr + object->dlpi_phnum; it++) {
    uintptr_t start = object->dlpi_addr + it->p_vaddr, end = start + it->p_memsz;
    is_data |= it->p_type == PT_LOAD && it->p_flags & PF_W && (uintptr_t)slot - start < it->p_memsz;
    is_sealed |= it->p_type == PT_GNU_RELRO && (start & mask) <= page && page < (end & mask);
  }
  if (!is_data || (is_sealed && mprotect((void *)page, 1, PROT_READ | PROT_WRITE))) return is_data;
  *(void **)slot = NULL;
  if (is_sealed) mprotect((void *)page, 1, PROT_READ);
  return 1;
}

__attribute__((constructor)) static void clear_weak_references(void) {
  for (const struct link_map *object = _r_debug.r_map; object; object = object->l_next) {
    struct tables it = tables_of(object);
    for (uint32_t index = 1, end = end_of_needed(&it); index < end; index++) {
      const char *name = it.strings + it.symbols[index].st_name;
      if (ELF64_ST_BIND(it.symbols[index].st_info) != STB_WEAK || hook_named(name) < 0 || find_next(name))
        continue;
      for (size_t at = 0; at < it.relocation_bytes / sizeof *it.relocations; at++)
        if (ELF64_R_SYM(it.relocations[at].r_info) == index)
          dl_iterate_phdr(clear, (void *)(object->l_addr + it.relocations[at].r_offset));
    }
  }
}
