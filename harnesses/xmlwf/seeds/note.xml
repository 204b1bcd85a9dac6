<?xml version="1.0"?>
<note id="1"><to>A &amp; B</to><!-- c --><empty/></note>
