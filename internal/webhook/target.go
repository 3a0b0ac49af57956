package webhook

import (
	"errors"
	"net/netip"
	"net/url"
	"slices"
	"strconv"

	"example.com/weir/authz"
)

const maxTargetBytes = 2048

// ErrForbiddenAddress is CheckAddress's refusal.
var ErrForbiddenAddress = errors.New("the address is link-local, multicast or a cloud's metadata service")

var (
	// The metadata services of AWS, Google and Alibaba that lie outside the link-local ranges.
	metadataServices = []netip.Addr{netip.MustParseAddr("fd00:ec2::254"), netip.MustParseAddr("fd20:ce::254"), netip.MustParseAddr("100.100.100.200")}
	nat64            = netip.MustParsePrefix("64:ff9b::/96")
)

// CheckAddress refuses an address to which nothing may be delivered.
func CheckAddress(addr netip.Addr) error {
	if addr = addr.WithZone("").Unmap(); nat64.Contains(addr) {
		addr = netip.AddrFrom4([4]byte(addr.AsSlice()[12:]))
	}
	if addr.IsLinkLocalUnicast() || addr.IsMulticast() || slices.Contains(metadataServices, addr) {
		return ErrForbiddenAddress
	}
	return nil
}

// CheckTarget refuses a deliverTo that cannot work or may not be used. A host name is checked when
// it is dialled.
func CheckTarget(deliverTo string) error {
	target, err := url.Parse(deliverTo)
	bad := &authz.FieldError{Field: "deliverTo", Value: deliverTo}
	if err != nil || target.Scheme != "http" && target.Scheme != "https" || target.Hostname() == "" || len(deliverTo) > maxTargetBytes || !validPort(target.Port()) {
		bad.Problem = "must be a URL such as http://app:8080/events"
		return bad
	}
	if target.User != nil {
		bad.Value, bad.Problem = target.Redacted(), "must hold no credentials: the application checks the delivery's signature instead"
		return bad
	}
	if addr, err := netip.ParseAddr(target.Hostname()); err == nil && CheckAddress(addr) != nil {
		bad.Problem = "is refused: " + ErrForbiddenAddress.Error()
		return bad
	}
	return nil
}

func validPort(port string) bool {
	n, err := strconv.ParseUint(port, 10, 16)
	return port == "" || err == nil && n > 0
}
