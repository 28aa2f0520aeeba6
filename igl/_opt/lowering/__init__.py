"""From the editable form to assembly: order, registers, waits, nops and text."""
