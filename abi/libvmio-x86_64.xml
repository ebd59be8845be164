<abi-corpus version='2.1' architecture='elf-amd-x86_64' soname='libvmio.so.0'>
  <elf-function-symbols>
    <elf-symbol name='vmio_advise' version='VMIO_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='vmio_append' version='VMIO_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='vmio_borrow' version='VMIO_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='vmio_close' version='VMIO_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='vmio_closedir' version='VMIO_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='vmio_create' version='VMIO_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='vmio_destroy' version='VMIO_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='vmio_discard' version='VMIO_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='vmio_failed_files' version='VMIO_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='vmio_fallocate' version='VMIO_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='vmio_fdatasync' version='VMIO_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='vmio_fdopen' version='VMIO_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='vmio_fstat' version='VMIO_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='vmio_fsync' version='VMIO_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='vmio_ftruncate' version='VMIO_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='vmio_futimens' version='VMIO_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='vmio_get' version='VMIO_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='vmio_get_text' version='VMIO_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='vmio_getxattr' version='VMIO_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='vmio_hold' version='VMIO_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='vmio_last_error' version='VMIO_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='vmio_link' version='VMIO_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='vmio_mkdir' version='VMIO_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='vmio_mmap' version='VMIO_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='vmio_msync' version='VMIO_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='vmio_munmap' version='VMIO_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='vmio_open' version='VMIO_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='vmio_open_in' version='VMIO_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='vmio_openat' version='VMIO_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='vmio_opendir' version='VMIO_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='vmio_pin' version='VMIO_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='vmio_pread' version='VMIO_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='vmio_preadv' version='VMIO_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='vmio_pwrite' version='VMIO_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='vmio_pwritev' version='VMIO_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='vmio_read_batch' version='VMIO_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='vmio_readdir' version='VMIO_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='vmio_readlink' version='VMIO_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='vmio_release' version='VMIO_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='vmio_rename' version='VMIO_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='vmio_resident' version='VMIO_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='vmio_rmdir' version='VMIO_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='vmio_seek' version='VMIO_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='vmio_set' version='VMIO_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='vmio_stat' version='VMIO_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='vmio_symlink' version='VMIO_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='vmio_sync' version='VMIO_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='vmio_sync_range' version='VMIO_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='vmio_tree_close' version='VMIO_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='vmio_tree_open' version='VMIO_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='vmio_unhold' version='VMIO_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='vmio_unlink' version='VMIO_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
    <elf-symbol name='vmio_unpin' version='VMIO_0.1' is-default-version='yes' type='func-type' binding='global-binding' visibility='default-visibility' is-defined='yes'/>
  </elf-function-symbols>
  <abi-instr address-size='64' path='../src/lib/caches.c' language='LANG_C11'>
    <type-decl name='char' size-in-bits='8' id='a84c031d'/>
    <type-decl name='int' size-in-bits='32' id='95e97e5e'/>
    <typedef-decl name='__uint64_t' type-id='f0981eeb' id='8910171f'/>
    <typedef-decl name='failure_report' type-id='31a587dc' id='da8f34c5'/>
    <typedef-decl name='size_t' type-id='f0981eeb' id='b59d7dce'/>
    <typedef-decl name='uint64_t' type-id='8910171f' id='9c313c2d'/>
    <typedef-decl name='vmio_cache' type-id='7c9d9035' id='d42ba8d4'/>
    <type-decl name='unsigned long int' size-in-bits='64' id='f0981eeb'/>
    <pointer-type-def type-id='a84c031d' size-in-bits='64' id='26a90f95'/>
    <qualified-type-def type-id='a84c031d' const='yes' id='9b45d938'/>
    <pointer-type-def type-id='9b45d938' size-in-bits='64' id='80f4b756'/>
    <pointer-type-def type-id='da8f34c5' size-in-bits='64' id='3eaea36e'/>
    <pointer-type-def type-id='9c313c2d' size-in-bits='64' id='5d6479ae'/>
    <pointer-type-def type-id='d42ba8d4' size-in-bits='64' id='1bf06175'/>
    <pointer-type-def type-id='1bf06175' size-in-bits='64' id='5a69488d'/>
    <pointer-type-def type-id='48b5725f' size-in-bits='64' id='eaa32e2f'/>
    <type-decl name='void' id='48b5725f'/>
    <class-decl name='vmio_cache' is-struct='yes' visibility='default' is-declaration-only='yes' id='7c9d9035'/>
    <function-decl name='vmio_create' mangled-name='vmio_create' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='vmio_create@@VMIO_0.1'>
      <parameter type-id='80f4b756' name='options'/>
      <parameter type-id='5a69488d' name='cache'/>
      <return type-id='95e97e5e'/>
    </function-decl>
    <function-decl name='vmio_sync' mangled-name='vmio_sync' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='vmio_sync@@VMIO_0.1'>
      <parameter type-id='1bf06175' name='cache'/>
      <return type-id='95e97e5e'/>
    </function-decl>
    <function-decl name='vmio_destroy' mangled-name='vmio_destroy' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='vmio_destroy@@VMIO_0.1'>
      <parameter type-id='1bf06175' name='cache'/>
      <return type-id='95e97e5e'/>
    </function-decl>
    <function-decl name='vmio_get' mangled-name='vmio_get' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='vmio_get@@VMIO_0.1'>
      <parameter type-id='1bf06175' name='cache'/>
      <parameter type-id='80f4b756' name='name'/>
      <parameter type-id='5d6479ae' name='value'/>
      <return type-id='95e97e5e'/>
    </function-decl>
    <function-decl name='vmio_get_text' mangled-name='vmio_get_text' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='vmio_get_text@@VMIO_0.1'>
      <parameter type-id='1bf06175' name='cache'/>
      <parameter type-id='80f4b756' name='name'/>
      <parameter type-id='26a90f95' name='buf'/>
      <parameter type-id='b59d7dce' name='size'/>
      <return type-id='95e97e5e'/>
    </function-decl>
    <function-decl name='vmio_set' mangled-name='vmio_set' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='vmio_set@@VMIO_0.1'>
      <parameter type-id='1bf06175' name='cache'/>
      <parameter type-id='80f4b756' name='name'/>
      <parameter type-id='80f4b756' name='value'/>
      <return type-id='95e97e5e'/>
    </function-decl>
    <function-decl name='vmio_last_error' mangled-name='vmio_last_error' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='vmio_last_error@@VMIO_0.1'>
      <return type-id='80f4b756'/>
    </function-decl>
    <function-decl name='vmio_failed_files' mangled-name='vmio_failed_files' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='vmio_failed_files@@VMIO_0.1'>
      <parameter type-id='1bf06175' name='cache'/>
      <parameter type-id='3eaea36e' name='report'/>
      <parameter type-id='eaa32e2f' name='context'/>
      <return type-id='95e97e5e'/>
    </function-decl>
    <function-type size-in-bits='64' id='31a587dc'>
      <parameter type-id='eaa32e2f'/>
      <parameter type-id='80f4b756'/>
      <parameter type-id='95e97e5e'/>
      <parameter type-id='9c313c2d'/>
      <return type-id='48b5725f'/>
    </function-type>
  </abi-instr>
  <abi-instr address-size='64' path='../src/lib/data.c' language='LANG_C11'>
    <type-decl name='long int' size-in-bits='64' id='95e97e5f'/>
    <class-decl name='iovec' size-in-bits='128' is-struct='yes' visibility='default' id='0f042891'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='iov_base' type-id='eaa32e2f' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='iov_len' type-id='b59d7dce' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='vmio_read' size-in-bits='320' is-struct='yes' visibility='default' id='01eafd95'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='file' type-id='c64edb43' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='buf' type-id='eaa32e2f' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='len' type-id='b59d7dce' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='offset' type-id='ad707ada' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='result' type-id='79a0948f' visibility='default'/>
      </data-member>
    </class-decl>
    <typedef-decl name='__off64_t' type-id='95e97e5f' id='724e4de6'/>
    <typedef-decl name='__ssize_t' type-id='95e97e5f' id='41060289'/>
    <typedef-decl name='off_t' type-id='724e4de6' id='ad707ada'/>
    <typedef-decl name='ssize_t' type-id='41060289' id='79a0948f'/>
    <typedef-decl name='vmio_file' type-id='37174833' id='50880f90'/>
    <qualified-type-def type-id='0f042891' const='yes' id='fb4943b2'/>
    <pointer-type-def type-id='fb4943b2' size-in-bits='64' id='2c556848'/>
    <pointer-type-def type-id='ad707ada' size-in-bits='64' id='e90c4311'/>
    <pointer-type-def type-id='50880f90' size-in-bits='64' id='c64edb43'/>
    <pointer-type-def type-id='01eafd95' size-in-bits='64' id='70510e75'/>
    <pointer-type-def type-id='eaa32e2f' size-in-bits='64' id='63e171df'/>
    <class-decl name='vmio_file' is-struct='yes' visibility='default' is-declaration-only='yes' id='37174833'/>
    <function-decl name='vmio_pread' mangled-name='vmio_pread' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='vmio_pread@@VMIO_0.1'>
      <parameter type-id='c64edb43' name='file'/>
      <parameter type-id='eaa32e2f' name='buf'/>
      <parameter type-id='b59d7dce' name='len'/>
      <parameter type-id='ad707ada' name='offset'/>
      <return type-id='79a0948f'/>
    </function-decl>
    <function-decl name='vmio_preadv' mangled-name='vmio_preadv' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='vmio_preadv@@VMIO_0.1'>
      <parameter type-id='c64edb43' name='file'/>
      <parameter type-id='2c556848' name='iov'/>
      <parameter type-id='95e97e5e' name='count'/>
      <parameter type-id='ad707ada' name='offset'/>
      <return type-id='79a0948f'/>
    </function-decl>
    <function-decl name='vmio_read_batch' mangled-name='vmio_read_batch' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='vmio_read_batch@@VMIO_0.1'>
      <parameter type-id='70510e75' name='reads'/>
      <parameter type-id='b59d7dce' name='count'/>
      <return type-id='95e97e5e'/>
    </function-decl>
    <function-decl name='vmio_borrow' mangled-name='vmio_borrow' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='vmio_borrow@@VMIO_0.1'>
      <parameter type-id='c64edb43' name='file'/>
      <parameter type-id='ad707ada' name='offset'/>
      <parameter type-id='b59d7dce' name='len'/>
      <parameter type-id='63e171df' name='data'/>
      <return type-id='79a0948f'/>
    </function-decl>
    <function-decl name='vmio_release' mangled-name='vmio_release' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='vmio_release@@VMIO_0.1'>
      <parameter type-id='1bf06175' name='cache'/>
      <parameter type-id='eaa32e2f' name='data'/>
      <parameter type-id='b59d7dce' name='len'/>
      <return type-id='95e97e5e'/>
    </function-decl>
    <function-decl name='vmio_pwritev' mangled-name='vmio_pwritev' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='vmio_pwritev@@VMIO_0.1'>
      <parameter type-id='c64edb43' name='file'/>
      <parameter type-id='2c556848' name='iov'/>
      <parameter type-id='95e97e5e' name='count'/>
      <parameter type-id='ad707ada' name='offset'/>
      <return type-id='79a0948f'/>
    </function-decl>
    <function-decl name='vmio_pwrite' mangled-name='vmio_pwrite' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='vmio_pwrite@@VMIO_0.1'>
      <parameter type-id='c64edb43' name='file'/>
      <parameter type-id='eaa32e2f' name='buf'/>
      <parameter type-id='b59d7dce' name='len'/>
      <parameter type-id='ad707ada' name='offset'/>
      <return type-id='79a0948f'/>
    </function-decl>
    <function-decl name='vmio_append' mangled-name='vmio_append' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='vmio_append@@VMIO_0.1'>
      <parameter type-id='c64edb43' name='file'/>
      <parameter type-id='eaa32e2f' name='buf'/>
      <parameter type-id='b59d7dce' name='len'/>
      <parameter type-id='e90c4311' name='offset'/>
      <return type-id='79a0948f'/>
    </function-decl>
    <function-decl name='vmio_ftruncate' mangled-name='vmio_ftruncate' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='vmio_ftruncate@@VMIO_0.1'>
      <parameter type-id='c64edb43' name='file'/>
      <parameter type-id='ad707ada' name='size'/>
      <return type-id='95e97e5e'/>
    </function-decl>
    <function-decl name='vmio_fallocate' mangled-name='vmio_fallocate' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='vmio_fallocate@@VMIO_0.1'>
      <parameter type-id='c64edb43' name='file'/>
      <parameter type-id='95e97e5e' name='mode'/>
      <parameter type-id='ad707ada' name='offset'/>
      <parameter type-id='ad707ada' name='len'/>
      <return type-id='95e97e5e'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='../src/lib/files.c' language='LANG_C11'>
    <array-type-def dimensions='1' type-id='03085adc' size-in-bits='192' id='083f8d58'>
      <subrange length='3' type-id='f0981eeb' id='56f209d2'/>
    </array-type-def>
    <enum-decl name='vmio_advice' id='3c8c2046'>
      <underlying-type type-id='9cac1fee'/>
      <enumerator name='VMIO_NORMAL' value='0'/>
      <enumerator name='VMIO_SEQUENTIAL' value='1'/>
      <enumerator name='VMIO_RANDOM' value='2'/>
      <enumerator name='VMIO_NOREUSE' value='5'/>
      <enumerator name='VMIO_WILLNEED' value='3'/>
      <enumerator name='VMIO_DONTNEED' value='4'/>
      <enumerator name='VMIO_NOSYNC' value='6'/>
      <enumerator name='VMIO_AUTOSYNC' value='7'/>
    </enum-decl>
    <class-decl name='stat' size-in-bits='1152' is-struct='yes' visibility='default' id='aafc373f'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='st_dev' type-id='35ed8932' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='st_ino' type-id='e43e523d' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='128'>
        <var-decl name='st_nlink' type-id='80f0b9df' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='192'>
        <var-decl name='st_mode' type-id='e1c52942' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='224'>
        <var-decl name='st_uid' type-id='cc5fcceb' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='256'>
        <var-decl name='st_gid' type-id='d94ec6d9' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='288'>
        <var-decl name='__pad0' type-id='95e97e5e' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='320'>
        <var-decl name='st_rdev' type-id='35ed8932' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='384'>
        <var-decl name='st_size' type-id='79989e9c' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='448'>
        <var-decl name='st_blksize' type-id='d3f10a7f' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='512'>
        <var-decl name='st_blocks' type-id='dbc43803' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='576'>
        <var-decl name='st_atim' type-id='a9c79a1f' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='704'>
        <var-decl name='st_mtim' type-id='a9c79a1f' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='832'>
        <var-decl name='st_ctim' type-id='a9c79a1f' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='960'>
        <var-decl name='__glibc_reserved' type-id='083f8d58' visibility='default'/>
      </data-member>
    </class-decl>
    <class-decl name='timespec' size-in-bits='128' is-struct='yes' visibility='default' id='a9c79a1f'>
      <data-member access='public' layout-offset-in-bits='0'>
        <var-decl name='tv_sec' type-id='65eda9c0' visibility='default'/>
      </data-member>
      <data-member access='public' layout-offset-in-bits='64'>
        <var-decl name='tv_nsec' type-id='03085adc' visibility='default'/>
      </data-member>
    </class-decl>
    <typedef-decl name='__blkcnt_t' type-id='95e97e5f' id='dbc43803'/>
    <typedef-decl name='__blksize_t' type-id='95e97e5f' id='d3f10a7f'/>
    <typedef-decl name='__dev_t' type-id='f0981eeb' id='35ed8932'/>
    <typedef-decl name='__gid_t' type-id='f0981eec' id='d94ec6d9'/>
    <typedef-decl name='__ino_t' type-id='f0981eeb' id='e43e523d'/>
    <typedef-decl name='__mode_t' type-id='f0981eec' id='e1c52942'/>
    <typedef-decl name='__nlink_t' type-id='f0981eeb' id='80f0b9df'/>
    <typedef-decl name='__off_t' type-id='95e97e5f' id='79989e9c'/>
    <typedef-decl name='__syscall_slong_t' type-id='95e97e5f' id='03085adc'/>
    <typedef-decl name='__time_t' type-id='95e97e5f' id='65eda9c0'/>
    <typedef-decl name='__uid_t' type-id='f0981eec' id='cc5fcceb'/>
    <typedef-decl name='mode_t' type-id='e1c52942' id='d50d396c'/>
    <type-decl name='unnamed-enum-underlying-type-32' is-anonymous='yes' size-in-bits='32' alignment-in-bits='32' id='9cac1fee'/>
    <type-decl name='unsigned char' size-in-bits='8' id='002ac4a6'/>
    <type-decl name='unsigned int' size-in-bits='32' id='f0981eec'/>
    <qualified-type-def type-id='a9c79a1f' const='yes' id='cd087e36'/>
    <pointer-type-def type-id='cd087e36' size-in-bits='64' id='e05e8614'/>
    <pointer-type-def type-id='aafc373f' size-in-bits='64' id='4330df87'/>
    <pointer-type-def type-id='002ac4a6' size-in-bits='64' id='cf536864'/>
    <pointer-type-def type-id='c64edb43' size-in-bits='64' id='9723664b'/>
    <function-decl name='vmio_openat' mangled-name='vmio_openat' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='vmio_openat@@VMIO_0.1'>
      <parameter type-id='1bf06175' name='cache'/>
      <parameter type-id='95e97e5e' name='dirfd'/>
      <parameter type-id='80f4b756' name='path'/>
      <parameter type-id='95e97e5e' name='flags'/>
      <parameter type-id='d50d396c' name='mode'/>
      <parameter type-id='9723664b' name='file'/>
      <return type-id='95e97e5e'/>
    </function-decl>
    <function-decl name='vmio_open' mangled-name='vmio_open' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='vmio_open@@VMIO_0.1'>
      <parameter type-id='1bf06175' name='cache'/>
      <parameter type-id='80f4b756' name='path'/>
      <parameter type-id='95e97e5e' name='flags'/>
      <parameter type-id='d50d396c' name='mode'/>
      <parameter type-id='9723664b' name='file'/>
      <return type-id='95e97e5e'/>
    </function-decl>
    <function-decl name='vmio_fdopen' mangled-name='vmio_fdopen' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='vmio_fdopen@@VMIO_0.1'>
      <parameter type-id='1bf06175' name='cache'/>
      <parameter type-id='95e97e5e' name='fd'/>
      <parameter type-id='9723664b' name='file'/>
      <return type-id='95e97e5e'/>
    </function-decl>
    <function-decl name='vmio_close' mangled-name='vmio_close' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='vmio_close@@VMIO_0.1'>
      <parameter type-id='c64edb43' name='file'/>
      <return type-id='95e97e5e'/>
    </function-decl>
    <function-decl name='vmio_fstat' mangled-name='vmio_fstat' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='vmio_fstat@@VMIO_0.1'>
      <parameter type-id='c64edb43' name='file'/>
      <parameter type-id='4330df87' name='st'/>
      <return type-id='95e97e5e'/>
    </function-decl>
    <function-decl name='vmio_futimens' mangled-name='vmio_futimens' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='vmio_futimens@@VMIO_0.1'>
      <parameter type-id='c64edb43' name='file'/>
      <parameter type-id='e05e8614' name='times'/>
      <return type-id='95e97e5e'/>
    </function-decl>
    <function-decl name='vmio_seek' mangled-name='vmio_seek' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='vmio_seek@@VMIO_0.1'>
      <parameter type-id='c64edb43' name='file'/>
      <parameter type-id='ad707ada' name='offset'/>
      <parameter type-id='95e97e5e' name='whence'/>
      <return type-id='ad707ada'/>
    </function-decl>
    <function-decl name='vmio_advise' mangled-name='vmio_advise' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='vmio_advise@@VMIO_0.1'>
      <parameter type-id='c64edb43' name='file'/>
      <parameter type-id='ad707ada' name='offset'/>
      <parameter type-id='ad707ada' name='len'/>
      <parameter type-id='3c8c2046' name='advice'/>
      <return type-id='95e97e5e'/>
    </function-decl>
    <function-decl name='vmio_pin' mangled-name='vmio_pin' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='vmio_pin@@VMIO_0.1'>
      <parameter type-id='c64edb43' name='file'/>
      <parameter type-id='ad707ada' name='offset'/>
      <parameter type-id='ad707ada' name='len'/>
      <return type-id='95e97e5e'/>
    </function-decl>
    <function-decl name='vmio_unpin' mangled-name='vmio_unpin' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='vmio_unpin@@VMIO_0.1'>
      <parameter type-id='c64edb43' name='file'/>
      <parameter type-id='ad707ada' name='offset'/>
      <parameter type-id='ad707ada' name='len'/>
      <return type-id='95e97e5e'/>
    </function-decl>
    <function-decl name='vmio_hold' mangled-name='vmio_hold' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='vmio_hold@@VMIO_0.1'>
      <parameter type-id='c64edb43' name='file'/>
      <parameter type-id='ad707ada' name='offset'/>
      <parameter type-id='ad707ada' name='len'/>
      <return type-id='95e97e5e'/>
    </function-decl>
    <function-decl name='vmio_unhold' mangled-name='vmio_unhold' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='vmio_unhold@@VMIO_0.1'>
      <parameter type-id='c64edb43' name='file'/>
      <parameter type-id='ad707ada' name='offset'/>
      <parameter type-id='ad707ada' name='len'/>
      <return type-id='95e97e5e'/>
    </function-decl>
    <function-decl name='vmio_fsync' mangled-name='vmio_fsync' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='vmio_fsync@@VMIO_0.1'>
      <parameter type-id='c64edb43' name='file'/>
      <return type-id='95e97e5e'/>
    </function-decl>
    <function-decl name='vmio_fdatasync' mangled-name='vmio_fdatasync' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='vmio_fdatasync@@VMIO_0.1'>
      <parameter type-id='c64edb43' name='file'/>
      <return type-id='95e97e5e'/>
    </function-decl>
    <function-decl name='vmio_sync_range' mangled-name='vmio_sync_range' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='vmio_sync_range@@VMIO_0.1'>
      <parameter type-id='c64edb43' name='file'/>
      <parameter type-id='ad707ada' name='offset'/>
      <parameter type-id='ad707ada' name='len'/>
      <return type-id='95e97e5e'/>
    </function-decl>
    <function-decl name='vmio_discard' mangled-name='vmio_discard' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='vmio_discard@@VMIO_0.1'>
      <parameter type-id='c64edb43' name='file'/>
      <return type-id='95e97e5e'/>
    </function-decl>
    <function-decl name='vmio_resident' mangled-name='vmio_resident' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='vmio_resident@@VMIO_0.1'>
      <parameter type-id='c64edb43' name='file'/>
      <parameter type-id='ad707ada' name='offset'/>
      <parameter type-id='b59d7dce' name='count'/>
      <parameter type-id='cf536864' name='states'/>
      <return type-id='79a0948f'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='../src/lib/mmap.c' language='LANG_C11'>
    <function-decl name='vmio_mmap' mangled-name='vmio_mmap' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='vmio_mmap@@VMIO_0.1'>
      <parameter type-id='c64edb43' name='file'/>
      <parameter type-id='ad707ada' name='offset'/>
      <parameter type-id='b59d7dce' name='len'/>
      <parameter type-id='95e97e5e' name='prot'/>
      <parameter type-id='f0981eec' name='flags'/>
      <parameter type-id='63e171df' name='addr'/>
      <return type-id='95e97e5e'/>
    </function-decl>
    <function-decl name='vmio_msync' mangled-name='vmio_msync' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='vmio_msync@@VMIO_0.1'>
      <parameter type-id='1bf06175' name='cache'/>
      <parameter type-id='eaa32e2f' name='addr'/>
      <parameter type-id='b59d7dce' name='len'/>
      <return type-id='95e97e5e'/>
    </function-decl>
    <function-decl name='vmio_munmap' mangled-name='vmio_munmap' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='vmio_munmap@@VMIO_0.1'>
      <parameter type-id='1bf06175' name='cache'/>
      <parameter type-id='eaa32e2f' name='addr'/>
      <parameter type-id='b59d7dce' name='len'/>
      <return type-id='95e97e5e'/>
    </function-decl>
  </abi-instr>
  <abi-instr address-size='64' path='../src/lib/trees.c' language='LANG_C11'>
    <typedef-decl name='vmio_dir' type-id='5d52ed84' id='0572368d'/>
    <typedef-decl name='vmio_tree' type-id='fc2efa05' id='5602d35a'/>
    <pointer-type-def type-id='80f4b756' size-in-bits='64' id='7d3cd834'/>
    <pointer-type-def type-id='0572368d' size-in-bits='64' id='66907ef2'/>
    <pointer-type-def type-id='66907ef2' size-in-bits='64' id='4d77ae08'/>
    <pointer-type-def type-id='5602d35a' size-in-bits='64' id='5a2322a5'/>
    <pointer-type-def type-id='5a2322a5' size-in-bits='64' id='744f671d'/>
    <class-decl name='vmio_dir' is-struct='yes' visibility='default' is-declaration-only='yes' id='5d52ed84'/>
    <function-decl name='vmio_tree_open' mangled-name='vmio_tree_open' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='vmio_tree_open@@VMIO_0.1'>
      <parameter type-id='1bf06175' name='cache'/>
      <parameter type-id='80f4b756' name='path'/>
      <parameter type-id='80f4b756' name='options'/>
      <parameter type-id='744f671d' name='tree'/>
      <return type-id='95e97e5e'/>
    </function-decl>
    <function-decl name='vmio_tree_close' mangled-name='vmio_tree_close' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='vmio_tree_close@@VMIO_0.1'>
      <parameter type-id='5a2322a5' name='tree'/>
      <return type-id='95e97e5e'/>
    </function-decl>
    <function-decl name='vmio_open_in' mangled-name='vmio_open_in' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='vmio_open_in@@VMIO_0.1'>
      <parameter type-id='5a2322a5' name='tree'/>
      <parameter type-id='80f4b756' name='path'/>
      <parameter type-id='95e97e5e' name='flags'/>
      <parameter type-id='d50d396c' name='mode'/>
      <parameter type-id='9723664b' name='file'/>
      <return type-id='95e97e5e'/>
    </function-decl>
    <function-decl name='vmio_stat' mangled-name='vmio_stat' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='vmio_stat@@VMIO_0.1'>
      <parameter type-id='5a2322a5' name='tree'/>
      <parameter type-id='80f4b756' name='path'/>
      <parameter type-id='4330df87' name='st'/>
      <return type-id='95e97e5e'/>
    </function-decl>
    <function-decl name='vmio_readlink' mangled-name='vmio_readlink' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='vmio_readlink@@VMIO_0.1'>
      <parameter type-id='5a2322a5' name='tree'/>
      <parameter type-id='80f4b756' name='path'/>
      <parameter type-id='26a90f95' name='buf'/>
      <parameter type-id='b59d7dce' name='size'/>
      <return type-id='79a0948f'/>
    </function-decl>
    <function-decl name='vmio_getxattr' mangled-name='vmio_getxattr' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='vmio_getxattr@@VMIO_0.1'>
      <parameter type-id='5a2322a5' name='tree'/>
      <parameter type-id='80f4b756' name='path'/>
      <parameter type-id='80f4b756' name='name'/>
      <parameter type-id='eaa32e2f' name='buf'/>
      <parameter type-id='b59d7dce' name='size'/>
      <return type-id='79a0948f'/>
    </function-decl>
    <function-decl name='vmio_opendir' mangled-name='vmio_opendir' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='vmio_opendir@@VMIO_0.1'>
      <parameter type-id='5a2322a5' name='tree'/>
      <parameter type-id='80f4b756' name='path'/>
      <parameter type-id='4d77ae08' name='dir'/>
      <return type-id='95e97e5e'/>
    </function-decl>
    <function-decl name='vmio_closedir' mangled-name='vmio_closedir' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='vmio_closedir@@VMIO_0.1'>
      <parameter type-id='66907ef2' name='dir'/>
      <return type-id='95e97e5e'/>
    </function-decl>
    <function-decl name='vmio_readdir' mangled-name='vmio_readdir' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='vmio_readdir@@VMIO_0.1'>
      <parameter type-id='66907ef2' name='dir'/>
      <parameter type-id='7d3cd834' name='name'/>
      <parameter type-id='4330df87' name='st'/>
      <return type-id='95e97e5e'/>
    </function-decl>
    <function-decl name='vmio_mkdir' mangled-name='vmio_mkdir' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='vmio_mkdir@@VMIO_0.1'>
      <parameter type-id='5a2322a5' name='tree'/>
      <parameter type-id='80f4b756' name='path'/>
      <parameter type-id='d50d396c' name='mode'/>
      <return type-id='95e97e5e'/>
    </function-decl>
    <function-decl name='vmio_symlink' mangled-name='vmio_symlink' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='vmio_symlink@@VMIO_0.1'>
      <parameter type-id='5a2322a5' name='tree'/>
      <parameter type-id='80f4b756' name='target'/>
      <parameter type-id='80f4b756' name='path'/>
      <return type-id='95e97e5e'/>
    </function-decl>
    <function-decl name='vmio_rmdir' mangled-name='vmio_rmdir' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='vmio_rmdir@@VMIO_0.1'>
      <parameter type-id='5a2322a5' name='tree'/>
      <parameter type-id='80f4b756' name='path'/>
      <return type-id='95e97e5e'/>
    </function-decl>
    <function-decl name='vmio_unlink' mangled-name='vmio_unlink' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='vmio_unlink@@VMIO_0.1'>
      <parameter type-id='5a2322a5' name='tree'/>
      <parameter type-id='80f4b756' name='path'/>
      <return type-id='95e97e5e'/>
    </function-decl>
    <function-decl name='vmio_link' mangled-name='vmio_link' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='vmio_link@@VMIO_0.1'>
      <parameter type-id='5a2322a5' name='tree'/>
      <parameter type-id='80f4b756' name='from'/>
      <parameter type-id='80f4b756' name='to'/>
      <return type-id='95e97e5e'/>
    </function-decl>
    <function-decl name='vmio_rename' mangled-name='vmio_rename' visibility='default' binding='global' size-in-bits='64' elf-symbol-id='vmio_rename@@VMIO_0.1'>
      <parameter type-id='5a2322a5' name='tree'/>
      <parameter type-id='80f4b756' name='from'/>
      <parameter type-id='80f4b756' name='to'/>
      <parameter type-id='f0981eec' name='flags'/>
      <return type-id='95e97e5e'/>
    </function-decl>
    <class-decl name='vmio_tree' is-struct='yes' visibility='default' is-declaration-only='yes' id='fc2efa05'/>
  </abi-instr>
</abi-corpus>
