PACKED := $(patsubst books/%.txt,packed/%.xz,$(wildcard books/*.txt))

checksums.txt: $(PACKED)
	md5sum packed/*.xz >$@

packed/%.xz: books/%.txt
	@mkdir -p packed
	xz -6 <$< >$@
