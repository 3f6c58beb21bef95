@main[]
# Parser 3 collects only when a page asks it to.
$totals[^hash::create[]]
^for[month](1;24){
	$sales[^table::create{customer	amount}]
	^for[sale](1;8000){^sales.append{customer^eval(($sale * 7919 + $month) % 5000)	^eval($sale * $month % 97)}}
	^sales.sort{$sales.customer}
	^sales.menu{$key[^sales.customer.upper[]]$totals.$key($totals.$key + $sales.amount)}
	$page[^sales.menu{<tr><td>$sales.customer</td><td>^sales.amount.format[%05d]</td></tr>}]
	<p>${month}: ^math:md5[$page]</p>
	^memory:compact[]
}
<p>Totals: ^math:md5[^totals.foreach[customer;total]{$customer=$total}[,]]</p>
